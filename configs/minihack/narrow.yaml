# The default's view, under a name of its own.
view_size: 7
