"""The SAC of Stable-Baselines3, or that of SBX: `python sb3_sac.py JOB_JSON`."""

import importlib

import gymnasium
import numpy as np
from frames import RemotePool
from sb3_ppo import RemoteVecEnv
from worker import read_job, serve

if __name__ == "__main__":
    job = read_job()
    library, pool = importlib.import_module(job["package"]), RemotePool(job["pool"])
    low, high = np.array(job["bounds"], np.float32)
    model = library.SAC(
        "MlpPolicy",
        RemoteVecEnv(pool, job, gymnasium.spaces.Box(low, high)),
        buffer_size=job["replay_size"],
        learning_starts=job["learning_starts"],
        batch_size=job["batch_size"],
        policy_kwargs={"net_arch": job["head_sizes"]},
    )

    def one_round() -> dict[str, float]:
        model.learn(job["total_steps"], reset_num_timesteps=False)
        return {"overhead_sec": pool.take_overhead()}

    backend = importlib.import_module("jax" if job["package"] == "sbx" else "torch")
    names = (f"{module.__name__} {module.__version__}" for module in (library, backend))
    serve(one_round, version=", ".join(names))
