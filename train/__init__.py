"""The commands: `python -m train.NAME`."""

import gc

# Importing and tracing make millions of objects that last. At Python's default threshold, looking
# through them again and again takes a fifth of a command's start-up.
gc.set_threshold(100_000)
