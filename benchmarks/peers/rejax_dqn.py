"""Rejax's DQN. Runs in Rejax's own environment: `python rejax_dqn.py JOB_JSON`."""

import rejax
from rejax_ppo import throughput
from worker import read_job

if __name__ == "__main__":
    job = read_job()
    algo = rejax.DQN.create(
        env=job["env"],
        total_timesteps=job["total_steps"],
        eval_freq=job["total_steps"],
        skip_initial_evaluation=True,
        num_envs=job["num_envs"],
        batch_size=job["batch_size"],
        buffer_size=job["replay_size"],
        fill_buffer=job["learning_starts"],
        ddqn=job["double"],
        learning_rate=job["learning_rate"],
        max_grad_norm=job["max_grad_norm"],
        target_update_freq=job["target_interval"] * job["num_envs"],
        agent="QNetwork",
        agent_kwargs={"activation": job["activation"]},  # Its layers are always 64 and 64.
    )
    throughput(algo)
