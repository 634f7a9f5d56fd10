"""The IMPALA trunk in C++, for CPUs."""
