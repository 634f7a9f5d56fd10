"""Pyre: one agent must leave a burning building."""
