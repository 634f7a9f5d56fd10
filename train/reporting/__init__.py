"""The parts of `train.report`."""
