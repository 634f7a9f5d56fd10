"""What Procgen's games share, as pure JAX functions.

The rules and constants are those of github.com/openai/procgen at 37b521d (Cobbe et al., MIT).
"""
