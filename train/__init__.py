"""The commands: `python -m train.NAME`."""

import gc
import pkgutil

# A user's own `train` folder without an __init__.py would otherwise be hidden by this package.
__path__ = pkgutil.extend_path(__path__, __name__)

# Importing and tracing make millions of objects that last. At Python's default threshold, looking
# through them again and again takes a fifth of a command's start-up.
gc.set_threshold(100_000)
