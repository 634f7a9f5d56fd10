"""`jaxrl.Agent`: a user's agent gets all that ours get, or one sentence on what is wrong."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest
from helpers import TINY, assert_same_run, logged, rewound, words_of
from own_agents import Table, Tabular, Watchful
from probes import KINDS, Counter, Cue, MaskedBandit, OnHost, playable

import envs
import jaxrl
from jaxrl.config.factory import make_agent
from jaxrl.config.methods import ALGORITHMS, default_config
from jaxrl.config.presets import preset_for
from jaxrl.kernels.paths import Kernels
from jaxrl.runners.checks.agent import check_agent
from train import agent as train_agent
from train import evaluate, report

ANY_AGENT = {
    name: value for name, value in TINY.items() if name not in ("num_minibatches", "head_sizes")
}


@pytest.mark.parametrize(
    "kind", [pytest.param(KINDS["jax"], id="jax"), pytest.param(KINDS["host"], id="host")]
)
@pytest.mark.slow
def test_a_loss_sees_next_observations_and_a_key_and_has_layers(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(Kernels, "vector_batch", 12)  # Three pieces, of which one is padded.
    settings = TINY | {"learning_rate": 0.2, "max_grad_norm": 100, "eval_episodes": 0}
    jaxrl.train(kind(Counter()), Watchful, run_dir=tmp_path, **settings)
    rows = [{name: float(x) for name, x in row.items()} for row in logged(tmp_path)]
    for name in ("time_passed", "one"):
        assert [row[name] for row in rows] == pytest.approx([1] * 6)
    assert len({row["noise"] for row in rows}) == 6
    assert rows[-1]["guess_error"] < 0.05 < rows[0]["guess_error"]
    assert jaxrl.load(tmp_path).act(3) == 1


@pytest.mark.slow
def test_an_agent_with_its_own_network_and_replay_gets_the_whole_command_line(tmp_path):
    words = [*words_of(ANY_AGENT), "--env", "probes:Counter", "--num-seeds", "2"]
    for name, rate in {"slow": "0.01", "whole": "0.9"}.items():
        train_agent.main(
            ["own_agents:Tabular", *words, "--lr", rate, f"--run-dir={tmp_path / name}"]
        )
    assert float(logged(tmp_path / "whole")[-1]["error"]) < 0.01
    assert evaluate.main([str(tmp_path / "whole")])["mean"] == 6

    report.main([str(tmp_path), "--out", str(tmp_path / "report")])
    assert "| tabular (lr=0.9) | 2 | 6 [6, 6] |" in (tmp_path / "report" / "report.md").read_text()

    train_agent.main(["--resume", str(rewound(tmp_path / "whole", tmp_path / "cut", 384))])
    assert_same_run(tmp_path / "cut", tmp_path / "whole")
    assert list(tmp_path.glob("cut/checkpoints/*/replay-768.zip"))


def test_it_runs_on_a_host_environment_and_its_class_may_move(tmp_path):
    env = OnHost(Counter())
    assert jaxrl.train(env, Tabular, run_dir=tmp_path / "whole", **ANY_AGENT)["final_eval"] == 6
    jaxrl.train(env, resume=rewound(tmp_path / "whole", tmp_path / "cut", 384))
    assert_same_run(tmp_path / "cut", tmp_path / "whole")

    config = tmp_path / "cut" / "config.yaml"
    config.write_text(config.read_text().replace("own_agents:", "gone:"))
    with pytest.raises(jaxrl.UserError, match="no module gone"):
        jaxrl.load(tmp_path / "cut")
    assert jaxrl.load(tmp_path / "cut", agent=Tabular).act(0) == 1


def test_presets_reach_what_a_subclass_inherits_and_not_what_it_declares():
    class Patient(jaxrl.PPO):
        gamma = 0.5

    preset = envs.make("racer").preset
    config = default_config(Patient)
    assert "gamma" in preset_for(default_config("ppo"), preset | {"gamma": 0.9})
    config = config.override(preset_for(config, preset | {"gamma": 0.9, "epochs": 7}))
    assert (config.update.gamma, config.update.epochs, config.algo) == (0.5, 7, "patient")


@pytest.mark.parametrize("algo", [*ALGORITHMS, "ppo-rnn"])
def test_ours_keep_the_contract_too(algo):
    for env in (MaskedBandit(), OnHost(playable(algo, Cue())))[algo != "ppo" :]:
        env = playable(algo, env) if algo.startswith("plr") else env
        check_agent(make_agent(default_config(algo), env, Kernels()), env)


def changed(base=Tabular, fields=None, **methods):
    return type("Mine", (base,), {"__annotations__": fields or {}, **methods})


def updating(change):
    return changed(update=lambda self, state, rollout, key: change(state))


def with_loss(change):
    return changed(jaxrl.PPO, loss=lambda *args: change(*jaxrl.PPO.loss(*args)))


BROKEN = {
    "Mine lacks act and update": changed(jaxrl.Agent, init=Tabular.init),
    r"Mine.init must take \(self, key, num_envs\)": changed(init=lambda self, key: None),
    "called only with experience": changed(experience="rollouts"),
    "must subclass jaxrl.BC": changed(experience="demonstrations"),
    "the flag --num-envs. Rename it, or write defaults": changed(
        fields={"num_envs": int}, num_envs=4
    ),
    "would hide the agent's own `noise`": changed(fields={"noise": float}, noise=0.1),
    "field width needs a default": changed(fields={"width": int}),
    "Unknown setting 'num_env' in Mine.defaults": changed(defaults={"num_env": 4}),
    "NamedTuple with a field `policy`": changed(init=lambda self, key, num_envs: {}),
    r"must give actions of int32\[16\], and gave int32\[16, 1\]": changed(
        act=lambda self, state, obs, mask, key: obs[:, None]
    ),
    "or a NamedTuple with an `action`": changed(act=lambda self, state, obs, *_: (obs, obs)),
    r"Mine.update must return \(state, metrics\)": updating(lambda state: state),
    r"state.steps is int32\[\] after init, and float32\[\] after Mine.update": updating(
        lambda state: (state._replace(steps=state.steps / 2), {})
    ),
    "metric 'many' must be one number": updating(lambda state: (state, {"many": jnp.ones(2)})),
    "metric 'episodes' has the name": updating(lambda state: (state, {"episodes": 1})),
    "gave 5 logits for Discrete": changed(build_network=lambda self, torso: Table(5)),
    r"Mine.loss must return \(loss, a dict": with_loss(lambda loss, metrics: loss),
    "one number for each row": with_loss(lambda loss, metrics: (loss[:, None] + loss, metrics)),
    "must return jaxrl.Outputs with a value": changed(
        jaxrl.PPO, build_network=Tabular.build_network
    ),
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_one_gets_one_sentence_before_anything_compiles(message, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "jaxrl.backend.program.Program.__init__", lambda *_: pytest.fail("compiled")
    )
    with pytest.raises(jaxrl.UserError, match=message):
        jaxrl.train(Counter(), BROKEN[message], run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_error_inside_it_keeps_its_traceback(tmp_path):
    with pytest.raises(KeyError) as raised:
        jaxrl.train(Counter(), updating(lambda state: {}["typo"]), run_dir=tmp_path / "run")
    assert raised.traceback[-1].path.name == "test_own_agents.py"


def test_its_own_heads_can_sit_on_the_torso_that_the_settings_describe():
    class Heads(nn.Module):
        torso: nn.Module

        @nn.compact
        def __call__(self, obs, mask):
            features = self.torso(obs)
            return jaxrl.Outputs(jaxrl.Categorical(nn.Dense(3)(features), mask), features[:, :1])

    agent = changed(jaxrl.PPO, build_network=lambda self, torso: Heads(torso))
    training = jaxrl.make_train(MaskedBandit(), agent, encoder_sizes=[5])
    params = jax.eval_shape(training.init, jax.random.key(0)).agent.policy.params["module"]
    assert params["Dense_0"]["kernel"].shape == (2 * 5, 3)
    with pytest.raises(jaxrl.UserError, match="does not use its torso"):
        jaxrl.make_train(Counter(), Tabular, network=nn.Dense(3))


def test_a_misspelt_override_is_pointed_out(capsys):
    class Typo(jaxrl.PPO):
        learning_rte = 1e-2

        def updated(self, state):
            return state

        def update(self, state, rollout, key):
            return super().update(self.updated(state), rollout, key)

    jaxrl.make_train(envs.make("CartPole-v1"), Typo)
    said = capsys.readouterr().err
    assert "Did you mean learning_rate?" in said
    assert "updated" not in said
    with pytest.raises(jaxrl.UserError, match="Pass its class"):
        Typo(gamma=0.9)
