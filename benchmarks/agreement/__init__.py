"""Our Procgen beside the original, step by step."""
