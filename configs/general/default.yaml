# The library's own defaults suit small environments with discrete actions.
