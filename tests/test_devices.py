"""Several devices, and the collector's ways of stepping."""

import contextlib

import jax
import numpy as np
import pytest
from helpers import TINY, assert_same_run, rewound
from probes import OnHost, Target, configure, trainer_for

import envs
import jaxrl
from jaxrl.backend.program import Program
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.policy import apply_network
from jaxrl.runners.host import trainer as hosted

PIXELS = {"channels": (16,), "image_features": 8}


def collected(env, **settings):
    config = configure(num_steps=96, **PIXELS, **settings)
    with contextlib.closing(trainer_for(config, env, Kernels())) as trainer:
        state = trainer.start(5)
        return trainer, jax.device_get(trainer.collect(state.agent, state.key).columns)


@pytest.mark.usefixtures("compiled_on_use", "optimised")
@pytest.mark.slow
def test_half_pools_collect_what_one_does_and_auto_keeps_the_faster(monkeypatch):
    env = envs.make("bigfish")
    (_, whole), (trainer, halves) = (collected(env, split_pool=way) for way in ("off", "on"))
    assert len(trainer.collector.actors) == 2
    assert whole.steps.ended.any()
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), whole, halves)

    trial = hosted.HostedTrainer._trial_seconds
    monkeypatch.setattr(hosted, "_pool_counts", lambda *_: [1, 2])  # As on an accelerator.
    monkeypatch.setattr(
        hosted.HostedTrainer,
        "_trial_seconds",
        lambda self, collector: trial(self, collector) + 1000 * (len(collector.actors) == 1),
    )
    trainer, chosen = collected(env)
    assert len(trainer.collector.actors) == 2
    jax.tree.map(np.testing.assert_array_equal, chosen, halves)


@pytest.mark.slow
def test_a_resume_keeps_the_timed_choice_of_pools(tmp_path, monkeypatch):
    timed = []
    monkeypatch.setattr(hosted, "_pool_counts", lambda *_: [1, 2])
    monkeypatch.setattr(
        hosted.HostedTrainer, "_trial_seconds", lambda _, c: timed.append(c) or -len(c.actors)
    )
    env = OnHost(Target())
    jaxrl.train(env, run_dir=tmp_path / "whole", **TINY)
    jaxrl.train(env, resume=rewound(tmp_path / "whole", tmp_path / "again", 384))
    assert len(timed) == 2
    assert_same_run(tmp_path / "again", tmp_path / "whole")


@pytest.mark.parametrize("name", ["bigfish", "gymnasium/Pendulum-v1"])
def test_an_environment_is_seeded_by_its_number_in_the_whole_pool(name):
    env = envs.make(name)
    whole, part = env.open(6, 9).reset()[0], env.open_part([4, 1], 9).reset()[0]
    assert (part == whole[[4, 1]]).all()
    assert (part[0] != part[1]).any()


@pytest.mark.usefixtures("compiled_on_use")
def test_a_step_sends_only_frames_and_fetches_only_actions(monkeypatch):
    config = configure(**PIXELS, bootstrap_time_limits=False)
    trainer, calls = trainer_for(config, envs.make("bigfish"), Kernels("portable")), []
    state, call = trainer.start(0), Program.__call__

    def watched(program, *args):
        sent = [x for x in jax.tree.leaves(args) if not isinstance(x, jax.Array)]
        calls.append((program.name, [(np.shape(x), np.asarray(x).dtype.name) for x in sent]))
        return call(program, *args)

    fetched, asarray = [], np.asarray

    def fetch(x, *args, **kwargs):
        fetched.extend([x.shape] * isinstance(x, jax.Array))
        return asarray(x, *args, **kwargs)

    monkeypatch.setattr(Program, "__call__", watched)
    monkeypatch.setattr(np, "asarray", fetch)
    trainer.collect(state.agent, state.key)
    assert calls[1:-1] == [("act", [((8, 64, 64, 3), "uint8")])] * 8
    assert fetched == [(8,)] * 8


def test_overlap_acts_with_the_weights_of_one_update_before():
    config = configure(overlap=True, learning_rate=0.1)
    trainer = trainer_for(config, OnHost(Target()), Kernels("portable"))
    state, learn, policies, rollouts = trainer.start(0), trainer._learn, [], []

    def watched(agent, state, columns, observed):
        policies.append(jax.device_get(state.agent.policy))
        rollouts.append(jax.tree.map(np.array, columns.records))
        return learn(agent, state, columns, observed)

    trainer._learn = watched
    for _ in range(4):
        state, _ = trainer.advance(state)

    def chosen_by(policy, records):
        odds = apply_network(trainer.agent.network, policy, records.obs[-1])[0]
        return np.allclose(
            odds.log_prob(records.decision.action[-1]), records.decision.log_prob[-1]
        )

    actors = [[k for k in range(4) if chosen_by(policies[k], records)] for records in rollouts]
    assert actors == [[0], [0], [1], [2]]


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Target(), {"overlap": True}, "for host environments"),
        (OnHost(Target()), {"split_pool": "on"}, "is for EnvPool"),
        ("bigfish", {"split_pool": "on", "num_envs": 3}, "an even number"),
        (Target(), {"device": "cuda"}, "cannot use one here"),
    ],
)
def test_what_cannot_work_is_refused_before_a_folder_is_made(env, settings, message, tmp_path):
    if settings.get("device") and jax.default_backend() == "gpu":
        pytest.skip("this machine has a GPU")
    env = envs.make(env) if isinstance(env, str) else env
    with pytest.raises(jaxrl.UserError, match=message):
        jaxrl.train(env, run_dir=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()
