# The reference's settings are the default on Procgen, so there is nothing to change.
