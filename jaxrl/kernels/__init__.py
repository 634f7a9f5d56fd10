"""Convolutions and pooling, in the fastest form for each kind of device."""
