"""Level replay with augmentation. Each overrides other steps of PPO, so they simply combine."""

import jaxrl as rl


class PLRDrAC(rl.PLR, rl.DrAC):
    """PLR's levels and DrAC's loss."""

    algo = "plr-drac"
    needs_next_obs = needs_unread_parts = False
