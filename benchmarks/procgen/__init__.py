"""Procgen's whole benchmark: one preset, on the 16 games."""
