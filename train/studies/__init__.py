"""The parts of `train.study`."""
