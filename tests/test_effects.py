"""A setting that the user gives changes the run, or is refused."""

import typing

import flax.linen as nn
import jax
import numpy as np
import pytest
from probes import Corridor, Counter, Lottery, PatchLevels, Target

import jaxrl
from jaxrl import envs
from jaxrl.config import effects
from jaxrl.config.groups import INCIDENTAL
from jaxrl.config.methods import ALGORITHMS
from jaxrl.config.pure import ONLY_FOR_TRAIN
from jaxrl.config.yaml_file import format_settings
from jaxrl.run.training import make_request
from jaxrl.runners.settings import RunSettings
from jaxrl.support.settings import option_types, values_of
from train import trainer
from train.studies.grid import StudyFile


class Stretched(Target):
    spec = jaxrl.Spec(jaxrl.Box((1,)), jaxrl.Box((1,), low=-3, high=3))


class Discounted(Lottery):
    def step(self, key, state, action):
        state, outcome = super().step(key, state, action)
        return state, outcome._replace(discount=0.5)


SMALL = {"num_envs": 4, "num_steps": 8, "head_sizes": (4,)}
SWITCHED_PPO = {"minibatch_size": 8, "optimiser": "rmsprop", "reward_norm": False}
# Each agent by its defaults, and with the switches that leave other settings unused or used.
JOBS = [
    *((algo, Lottery, {}) for algo in ("ppo", "ugtc", "ppg", "a2c", "dqn", "pqn", "bc", "dt")),
    ("dcpg", Lottery, {}),
    *((algo, PatchLevels, {"channels": (4,)}) for algo in ("plr", "drac", "plr-drac")),
    *((algo, Stretched, {}) for algo in ("sac", "td3")),
    ("ppo", Discounted, SWITCHED_PPO | {"recurrent": True}),
    ("dqn", Discounted, {"prioritised": True, "epsilon_ticks": 9.0}),
    ("sac", Target, {"learn_temperature": False}),
    ("bc", Lottery, {"anneal_lr": False}),
]


def another(value, annotation):
    if isinstance(value, bool):
        return not value
    if typing.get_origin(annotation) is typing.Literal:
        return next(choice for choice in typing.get_args(annotation) if choice != value)
    if value is None:
        return 4 if "int" in str(annotation) else 0.5
    return (value * 2 or 2) if isinstance(value, int) else (value * 0.5 or 0.25)


def plan_for(env, algo, settings, usual):
    """As if `usual` were the defaults."""
    plan = make_request(env, algo, usual | settings).plan
    return plan._replace(usual=plan.usual | usual)


def test_every_agent_has_a_job():
    assert {algo for algo, *_ in JOBS} == ALGORITHMS.keys()


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "cls", "switches"), JOBS)
def test_every_setting_of_an_agent_changes_its_program_or_is_refused(algo, cls, switches):
    env, offline = cls(), algo in ("bc", "dt")
    usual = switches | ({"head_sizes": (4,)} if offline else SMALL)
    config = make_request(env, algo, usual).config
    program = effects.agent_program(config, env)
    apart = effects.READ_BY_THE_RUN | {*(effects.READ_WITH_THE_DATA if offline else ())}
    apart |= {"target_return"}  # It is asked for in play.
    for group in filter(None, (config.update, config.estimator)):
        for name in option_types(group).keys() - apart:
            change = {name: another(getattr(group, name), option_types(group)[name])}
            plan = plan_for(env, algo, change, usual)
            refused = bool(effects.without_effect(plan, env, [name]))
            assert refused == (effects.agent_program(plan.config, env) == program), change


def test_make_train_uses_or_refuses_every_setting_of_a_run_that_is_no_report():
    used = {"total_steps", "num_envs", "num_steps", "whole_episodes", "precision", "kernels"}
    reports = {name for name in INCIDENTAL - used if name not in ONLY_FOR_TRAIN}
    reports |= {"eval_actions", "eval_levels"}
    assert option_types(RunSettings).keys() <= used | reports | ONLY_FOR_TRAIN.keys()
    assert all(
        name.startswith(("log_", "eval_", "video_", "checkpoint_", "keep_", "wandb", "tensorboard"))
        for name in reports - {"label", "save_replay"}
    )


@pytest.mark.parametrize(
    ("env", "algo", "settings", "reason"),
    [
        (Discounted, "pqn", {"gamma": 0.5}, "sets its own discount"),
        (Lottery, "ppo", {"minibatch_size": 8, "num_minibatches": 2}, "takes its place"),
        (Lottery, "dqn", {"priority_alpha": 0.1}, "prioritised is off"),
        (Lottery, "ppo", {"lstm_size": 8}, "computes the same"),
        (Lottery, "ppo", {"head_sizes": (), "activation": "relu"}, "Activation in the heads"),
        (Lottery, "ppo", {"precision": "bfloat16"}, "has none"),
        (Counter, "ppo", {"obs_norm": False}, "computes the same"),
        (Target, "sac", {"start_log_std": -3}, "computes the same"),
    ],
)
def test_a_setting_without_effect_is_refused_with_the_reason(env, algo, settings, reason, tmp_path):
    with pytest.raises(jaxrl.UserError, match=f"{list(settings)[-1]} would change.*{reason}"):
        jaxrl.make_train(env(), algo, **settings)
    with pytest.raises(jaxrl.UserError, match=reason):
        jaxrl.train(env(), algo, run_dir=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_so_is_a_traced_one_and_an_option_of_the_environment():
    def sweep(alpha, **settings):
        return jaxrl.make_train(Lottery(), "dqn", priority_alpha=alpha, **settings).total_updates

    assert jax.vmap(lambda alpha: sweep(alpha, prioritised=True))(np.ones(2)).tolist() == [500] * 2
    with pytest.raises(jaxrl.UserError, match="priority_alpha would change nothing"):
        jax.vmap(sweep)(np.ones(2))
    with pytest.raises(jaxrl.UserError, match="tuner_window would change nothing"):
        envs.make("slither", tuner_window=7)


class Unclipped(jaxrl.PPO):
    bonus: float = 0.0
    forgotten: int = 1

    def policy_terms(self, log_prob, batch):
        return {"policy_loss": -log_prob * (batch.advantage + self.bonus * self.gamma)}


class Shallow(nn.Module):
    width: int = 4
    depth: int = 2

    @nn.compact
    def __call__(self, obs):
        return nn.Dense(self.width)(obs)


@pytest.mark.slow
def test_a_users_code_is_judged_by_what_it_reads():
    env, chosen = Discounted(), {"bonus": 1.0, "forgotten": 2, "clip": 0.1, "gamma": 0.5}
    plan = make_request(env, Unclipped, chosen | {"width": 8, "depth": 3}, network=Shallow).plan
    assert effects.without_effect(plan, env, plan.chosen).keys() == {"forgotten", "clip", "depth"}


@pytest.fixture
def check(tmp_path):
    def checked_request(text):
        (file := tmp_path / "settings.yaml").write_text(text)
        request = trainer._resolve(["--config", str(file)], "ppo", "CartPole-v1", "")
        effects.refuse_without_effect(request.plan, request.env)
        return request

    return checked_request


@pytest.mark.slow
def test_a_file_may_serve_another_method_and_a_runs_own_is_always_taken(check, capsys):
    request = check("lstm_size: 8")
    assert "Not used by ppo: lstm_size" in capsys.readouterr().err
    stored = check(format_settings(request.values() | {"channels": [4]}))
    assert stored.config.network.channels == (4,)


@pytest.mark.slow
def test_a_files_setting_that_serves_no_method_is_refused(check):
    with pytest.raises(jaxrl.UserError, match="channels would change nothing"):
        check("channels: [4]")


def test_a_study_tunes_only_what_changes_a_method(tmp_path):
    def grid(text):
        (file := tmp_path / "study.yaml").write_text(f"envs: [CartPole-v1]\n{text}")
        return StudyFile(file).grid()

    methods = "methods: {Even: {algo: dqn}, Ranked: {algo: dqn, prioritised: true}}\n"
    tuned = grid(methods + "settings: {priority_beta: 0.5}\ntune: {priority_alpha: [0.6, 0.7]}")
    assert [cell.method for cell in tuned.tuning] == ["Ranked"] * 2
    for text in (
        "methods: {Even: {algo: dqn}}\ntune: {priority_alpha: [0.6, 0.7]}",
        "methods: {Even: {algo: dqn}}\nsettings: {priority_alpha: 0.7}",
        methods.replace("dqn}", "dqn, priority_alpha: 0.7}"),
    ):
        with pytest.raises(jaxrl.UserError, match="priority_alpha would change nothing"):
            grid(text)


@pytest.mark.parametrize(("cls", "algo"), [(Lottery, "dqn"), (Target, "a2c")])
def test_a_name_a_class_and_an_object_get_the_same_defaults(cls, algo):
    named, *others = (
        make_request(env, algo, {}).values() for env in (f"probes:{cls.__name__}", cls, cls())
    )
    assert named["layer_norm"]
    assert others == [named, named]


def make(steered=False):
    return Target() if steered else Corridor(2, "terminated")


def test_defaults_follow_the_spaces_that_the_options_give():
    assert "epochs" not in envs.make("test_effects:make").preset
    steered = envs.make("test_effects:make", steered=True)
    assert steered.preset == envs.make("probes:Target").preset
    assert values_of(steered.options) == {"env_options": ("steered=True",)}


def test_a_field_that_only_a_callback_reads_is_accepted():
    class Counting(jaxrl.PPO):
        bonus: str = "none"

        def update(self, state, rollout, key):
            jax.debug.callback(lambda: self.bonus)
            return super().update(state, rollout, key)

    assert jaxrl.make_train(Lottery(), Counting, bonus="count").agent.bonus == "count"


def test_a_setting_of_the_run_is_no_attribute_of_an_agent():
    class Brief(jaxrl.PPO):
        total_steps = 256

    with pytest.raises(jaxrl.UserError, match="Write defaults"):
        jaxrl.make_train(Lottery(), Brief)
