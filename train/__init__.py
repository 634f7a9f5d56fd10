"""The commands: `python -m train.NAME`."""
