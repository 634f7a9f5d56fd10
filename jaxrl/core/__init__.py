"""What all else is written in: spaces, the environment contract, experience, settings, errors."""
