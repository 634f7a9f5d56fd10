"""The run folder, checkpoints, and resuming and loading from them."""
