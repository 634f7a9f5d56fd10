"""Plays ale-py inside Stable-Baselines3's wrappers: `python atari_wrappers.py GAME FILE.npz`.

The file has the actions, and gets what came of them.
"""

import sys

import ale_py
import gymnasium
import numpy as np
from stable_baselines3.common.atari_wrappers import AtariWrapper

if __name__ == "__main__":
    game, path = sys.argv[1:]
    gymnasium.register_envs(ale_py)
    counted = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make(f"{game}NoFrameskip-v4"))
    env: gymnasium.Env = gymnasium.wrappers.FrameStackObservation(
        AtariWrapper(counted, noop_max=1), 4
    )
    env.reset(seed=0)
    rows = []
    for action in np.load(path)["actions"]:
        obs, reward, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            obs, _ = env.reset()
        score = info["episode"]["r"] if "episode" in info else np.nan
        rows.append((np.moveaxis(obs[..., 0], 0, -1), reward, terminated or truncated, score))
    obs, reward, ended, score = map(np.array, zip(*rows, strict=True))
    np.savez(path, obs=obs, reward=reward, ended=ended, score=score)
