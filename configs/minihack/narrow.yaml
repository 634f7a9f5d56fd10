# The default with a smaller view, which carries over better to new maps.
view_size: 7
