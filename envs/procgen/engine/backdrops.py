"""The lists of backdrops that games share. A level picks one by its place in the list."""


def within(folder: str, names: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}" for name in names.split())


def numbered(stem: str, count: int) -> tuple[str, ...]:
    return tuple(f"{stem}{number}" for number in range(1, count + 1))


SEA = numbered("water_backgrounds/water", 4)
FLOORS = ("topdown_backgrounds/floortiles", *numbered("topdown_backgrounds/backgrounddetailed", 8))
WATER = (*SEA, *numbered("water_backgrounds/underwater", 3))
SPACE = (
    *within("space_backgrounds", "deep_space_01 spacegen_01 milky_way_01 ez_space_lite_01"),
    *within("space_backgrounds", "meyespace_v1_01 eye_nebula_01 deep_sky_01 space_nebula_01"),
    *numbered("space_backgrounds/Background-", 4),
    "space_backgrounds/parallax-space-backgound",
)
PLATFORM = (
    *within("platform_backgrounds", "alien_bg another_world_bg back_cave caverns cyberpunk_bg"),
    *within("platform_backgrounds", "parallax_forest scifi_bg scifi2_bg living_tissue_bg"),
    *numbered("platform_backgrounds/airadventurelevel", 4),
    "platform_backgrounds/cave_background",
    *(
        f"platform_backgrounds/{colour}_{land}"
        for colour in ("blue", "colored")
        for land in ("desert", "grass", "land", "shroom")
    ),
    *numbered("platform_backgrounds/landscape", 4),
    *numbered("platform_backgrounds/battleback", 10),
    "platform_backgrounds/sunrise",
    *numbered("platform_backgrounds_2/beach", 4),
    *numbered("platform_backgrounds_2/fantasy", 4),
    *numbered("platform_backgrounds_2/candy", 4),
    *SPACE,
)
