"""Sources of experience: each joins an agent to one kind of environment."""
