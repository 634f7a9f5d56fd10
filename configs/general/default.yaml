# The library's own defaults suit small environments. Their normalisers matter: without them the
# value loss swamps the shared gradient limit, and even CartPole fails on some seeds.
