"""Agents: pure functions over one explicit state."""
