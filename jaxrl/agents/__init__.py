"""One file for each method. Each uses only public names, so a copy of it works anywhere."""
