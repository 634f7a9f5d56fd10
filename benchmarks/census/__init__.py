"""What our programs ask of a GPU, counted from XLA's own output with no GPU present."""
