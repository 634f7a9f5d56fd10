"""Slither: an arena of snakes, with the observations, actions and rewards of dzaczek/slbot."""
