"""A car racer with a curriculum of ten tracks, after Nirmal Pratheep's curriculum-car-racer."""
