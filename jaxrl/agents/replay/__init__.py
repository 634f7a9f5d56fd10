"""Experience replay: what is stored, and how it is drawn."""
