"""Where programs run: platforms, the layout of devices, compiling and its cache."""
