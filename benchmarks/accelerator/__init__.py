"""Checks and times a GPU or TPU in one command."""
