"""The machinery of a run: its loop, folder, logs and checkpoints."""
