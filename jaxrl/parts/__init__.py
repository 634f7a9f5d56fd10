"""What agents are made of. These own the devices, the micro-batches and the kernels."""
