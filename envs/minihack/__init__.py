"""Seven maps of MiniHack (Samvelyan et al., 2021), played in worker processes."""
