"""Exported policies, played by onnxruntime and by JAX's own loader."""

import dataclasses
import json
import subprocess
import sys

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
import safetensors
from gymnasium import spaces
from helpers import TINY

import envs
import jaxrl
from envs.adapters.gymnasium_spaces import read_spaces
from jaxrl.config.factory import make_network
from jaxrl.config.methods import default_config
from jaxrl.export import formats
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.policy import init_policy
from jaxrl.parts.agent import Setup
from train import export

PROCGEN = jaxrl.Spec(jaxrl.Box((64, 64, 3), "uint8"), jaxrl.Discrete(15))
THEIRS = spaces.Dict(
    {
        "camera": spaces.Box(0, 1, (3, 32, 32)),
        "pair": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(-1, 1, (2,), np.float64)]),
    }
)


class Varied(nn.Module):
    @nn.compact
    def __call__(self, obs, train):
        x = nn.avg_pool(nn.gelu(nn.Conv(4, (3, 3), 2)(obs)), (4, 4), (4, 4))
        x = nn.BatchNorm(not train)(x).reshape(len(x), 16, -1)
        x = nn.MultiHeadDotProductAttention(2)(nn.elu(x)).mean(axis=1)
        return nn.Dropout(0.5, deterministic=not train)(nn.softplus(x))


class Sorting(nn.Module):
    def __call__(self, obs):
        return jnp.sort(obs)


def untrained(spec, algo="ppo", network=None, **settings):
    """Its weights and statistics are random, so that none of them can be left out unnoticed."""
    config = default_config(algo, network=network).override(settings)
    built = make_network(config, spec, Kernels(), Setup())
    shapes = jax.eval_shape(lambda: init_policy(built, jax.random.key(0), normalise=True))
    random = np.random.default_rng(0)

    def filled(path, x):
        values = np.float32(random.normal(size=x.shape) / np.prod(x.shape[:-1]) ** 0.5)
        return abs(values) + 0.5 if "var" in jax.tree_util.keystr(path) else values

    return jaxrl.Policy(built, jax.device_put(jax.tree.map_with_path(filled, shapes)))


def run_onnx(policy, inputs):
    session = onnxruntime.InferenceSession(formats.onnx(policy))
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


@pytest.mark.parametrize(
    "settings",
    [
        {"channels": [4, 4], "pool_padding": "after"},
        {"channels": [4], "block_norm": True, "patch_size": 3, "image_pooling": True},
        {"algo": "dqn", "conv_channels": [4], "conv_sizes": [8], "conv_strides": [4]},
        {"network": Varied, "layer_norm": True},
    ],
)
def test_image_policies_give_the_same_logits(settings):
    policy = untrained(PROCGEN, **settings)
    obs = np.random.default_rng(1).integers(256, size=(5, 64, 64, 3), dtype=np.uint8)
    actions, logits = jax.jit(
        lambda obs: (policy.pure_act(obs), policy.decide(obs, None, None, None)[1].policy.logits)
    )(obs)
    results = run_onnx(policy, {"obs": obs})
    np.testing.assert_allclose(results["logits"], logits, atol=1e-4)
    np.testing.assert_array_equal(results["action"], actions)


@pytest.mark.parametrize(
    ("algo", "actions"),
    [("ppo", spaces.MultiDiscrete([3, 4], start=[5, -2])), ("sac", spaces.Box(2, 9, (2, 1)))],
)
def test_the_adapters_translation_goes_along(algo, actions):
    policy = untrained(read_spaces("theirs", THEIRS, actions), algo, channels=[4])
    THEIRS.seed(0)
    batch = jax.tree.map(lambda *rows: np.stack(rows), *[THEIRS.sample() for _ in range(6)])
    expected = policy.act(batch)
    assert all(actions.contains(action) for action in expected)
    inputs = {
        "obs.camera": batch["camera"],
        "obs.pair.0": np.int32(batch["pair"][0]),
        "obs.pair.1": np.float32(batch["pair"][1]),
    }
    loaded = jax.export.deserialize(bytearray(formats.stablehlo(policy)))
    assert "custom_call" not in loaded.mlir_module().replace("custom_call @shape_assertion", "")
    for ours in (
        run_onnx(policy, inputs)["action"],
        loaded.call(**inputs)["action"],
        jax.jit(jax.vmap(policy.pure_act))(batch),
    ):
        np.testing.assert_allclose(ours, expected, atol=1e-4)


def convolutions(x):
    line = nn.Conv(4, 3, padding="CAUSAL", kernel_dilation=2, feature_group_count=2)(x[:, 0])
    return (
        nn.ConvTranspose(2, (3,), (2,))(line),
        nn.ConvTranspose(2, (2, 4), (3, 2), padding=((-1, 2), (0, 0)))(x),
        nn.Conv(2, (3, 3), padding="CIRCULAR")(x),
    )


def pools(x):
    return [
        pool(grid, (3,) * rank, (2,) * rank, "SAME")
        for pool in (nn.max_pool, nn.avg_pool, nn.pooling.min_pool)
        for rank, grid in enumerate([x[:, 0], x, x[..., None]], start=1)
    ]


def normalisations(x):
    layers = nn.LayerNorm(), nn.RMSNorm(), nn.GroupNorm(2), nn.InstanceNorm(), nn.BatchNorm(True)
    return [layer(x) for layer in layers]


def attention(x):
    rows, present = x[:, 0], (x[:, 0] > 0).any(-1) & ~(x[:, 1] > 0).all(-1)
    mask = nn.combine_masks(nn.make_attention_mask(present, present), nn.make_causal_mask(present))
    return [nn.MultiHeadDotProductAttention(2)(rows, mask=mask)]


def lookups(x):
    ids = x.argmax(-1).astype(jnp.int16)
    return (
        nn.Embed(4, 2)(ids) * (ids != 0)[..., None],
        jnp.take_along_axis(x, x.argmax(1)[:, None], 1),
        x[:, jnp.int32(2)][..., [0, 3]],
        (jnp.clip(ids, 1, 2) + ids // 2 + ids.cumsum(1) % 3).astype(jnp.float32),
    )


def activations(x):
    names = "celu elu gelu glu hard_sigmoid hard_swish hard_tanh leaky_relu log_sigmoid log_softmax"
    names += " logsumexp relu6 selu silu soft_sign softmax softplus standardize"
    return [nn.PReLU()(x), *(getattr(nn, name)(9 * x[0])[None] for name in names.split())]


@pytest.mark.parametrize(
    "layers", [convolutions, pools, normalisations, attention, lookups, activations]
)
def test_onnx_holds_the_layers_that_the_manual_lists(layers):
    class Layers(nn.Module):
        @nn.compact
        def __call__(self, x):
            return jnp.concatenate([y.reshape(len(x), -1) for y in layers(x)], axis=1)

    policy = untrained(jaxrl.Spec(jaxrl.Box((5, 6, 4)), jaxrl.Discrete(9)), network=Layers)
    obs = np.random.default_rng(0).normal(size=(3, 5, 6, 4)).astype("f")
    graph = formats.Graph.of(policy)
    expected = jax.jit(graph.function)(obs=obs)["logits"]
    np.testing.assert_allclose(run_onnx(policy, {"obs": obs})["logits"], expected, atol=1e-4)


def test_graphs_take_observations_in_their_own_types():
    kept = ("int8", "uint8", "int16", "uint16", "uint32")
    parts = {name: spaces.Box(0, 99, (2,), name) for name in (*kept, "int64", "float16")}
    parts |= {"bool": spaces.Box(0, 1, (2,), bool), "image": spaces.Box(0, 255, (32, 32), np.int16)}
    parts |= {"huge": spaces.Box(0, 2**40, (2,), np.int64), "flags": spaces.MultiBinary(2)}
    parts |= {"unbounded": spaces.Box(0, np.inf, (2,), np.int64)}
    space = spaces.Dict(parts, seed=0)
    policy = untrained(read_spaces("typed", space, spaces.Box(-9, 9, (2,))), channels=[2])
    obs = jax.tree.map(lambda x: x[None], space.sample())
    changed = {"int64": "int32", "unbounded": "int32", "huge": "float32", "float16": "float32"}
    inputs = {f"obs.{name}": x.astype(changed.get(name, x.dtype)) for name, x in obs.items()}
    loaded = jax.export.deserialize(bytearray(formats.stablehlo(policy)))
    for results in (run_onnx(policy, inputs), loaded.call(**inputs)):
        np.testing.assert_allclose(results["action"], policy.act(obs), atol=1e-4)


class Switches(gymnasium.Env):
    observation_space, action_space = spaces.MultiBinary(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.int8([0, 1]), {}

    def step(self, action):
        return np.int8([0, 1]), 0.0, True, False, {}


def test_a_run_that_stored_no_types_gets_them_from_its_environment(tmp_path, capsys):
    env = envs.make("test_export:Switches")
    untyped = [dataclasses.replace(part, their_dtype=None) for part in env.spec.translation.parts]
    translation = dataclasses.replace(env.spec.translation, parts=tuple(untyped))
    env.spec = dataclasses.replace(env.spec, translation=translation)
    jaxrl.train(env, run_dir=tmp_path, **TINY)
    for words, dtype in [([], "int8"), (["--env", "test_export:Gone"], "float32")]:
        out = export.main([str(tmp_path), "--formats", "onnx", *words])
        assert json.loads((out / "policy.json").read_text())["inputs"]["obs"]["dtype"] == dtype
    assert "test_export has no Gone" in capsys.readouterr().err


def test_an_lstm_with_ids_and_masks_carries_its_memory():
    spec = jaxrl.Spec(jaxrl.Box((3, 3), "int16", 0, 9), jaxrl.Discrete(4), masked=True)
    policy = untrained(spec, "ppo-rnn", lstm_size=8, embedding_size=2, embedding_balance=0.5)
    random, player = np.random.default_rng(0), policy.player(3)
    memory, pure_memory = np.asarray(policy.initial_memory(3)), policy.initial_memory()
    for _ in range(3):
        obs = random.integers(10, size=(3, 3, 3), dtype=np.int16)
        mask = random.permuted([[True, True, False, False]] * 3, axis=1)
        results = run_onnx(policy, {"obs": obs, "mask": mask, "memory": memory})
        np.testing.assert_array_equal(results["action"], player.act(obs, mask))
        player.observe(jaxrl.Step(obs, np.zeros(3), *np.zeros((2, 3), bool), obs, 0, 0))
        _, pure_memory = jax.jit(policy.pure_act_with_memory)(obs[0], pure_memory, mask=mask[0])
        memory = results["next_memory"]
        np.testing.assert_allclose(memory, player.past[0], atol=1e-5)
        np.testing.assert_allclose(memory[0], pure_memory, atol=1e-5)
    with pytest.raises(jaxrl.UserError, match="pure_act_with_memory"):
        policy.pure_act(obs, mask=mask)


def test_a_run_leaves_as_files_that_need_no_jax(tmp_path):
    jaxrl.train(envs.make("CartPole-v1"), run_dir=tmp_path, **TINY)
    out, policy = export.main([str(tmp_path)]), jaxrl.load(tmp_path)
    assert out == tmp_path / "exports" / "seed1-768"
    about = json.loads((out / "policy.json").read_text())
    assert about["inputs"] == {"obs": {"dtype": "float32", "shape": ["batch", 4]}}
    with safetensors.safe_open(out / "policy.safetensors", "numpy") as file:
        mean = file.get_tensor("observation_moments/mean")
        assert jaxrl.Spec.from_json(json.loads(file.metadata()["spec"])) == policy.spec
    np.testing.assert_array_equal(mean, policy.state.observation_moments.mean)
    obs = np.random.default_rng(0).normal(size=(40, 4)).astype("f")
    code = (
        "import sys; sys.modules['jax'] = None; import onnxruntime\n"
        f"session = onnxruntime.InferenceSession({str(out / 'policy.onnx')!r})\n"
        f"print(session.run(['action'], {{'obs': {obs.tolist()}}})[0].tolist())"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert json.loads(printed) == policy.act(obs).tolist()
    assert 0 < sum(json.loads(printed)) < 40


def test_what_a_format_cannot_hold_is_named_and_nothing_is_left(tmp_path, monkeypatch):
    jaxrl.train(envs.make("CartPole-v1"), run_dir=tmp_path, **TINY)
    sorting = untrained(jaxrl.load(tmp_path).spec, network=Sorting)
    monkeypatch.setattr(export, "load", lambda *_, **__: sorting)
    with pytest.raises(jaxrl.UserError, match="onnx cannot hold this policy: it uses JAX's sort"):
        export.main([str(tmp_path)])
    assert not (tmp_path / "exports").exists()
    out = export.main(["--formats", "stablehlo", str(tmp_path), "--out", str(tmp_path / "out")])
    assert {path.name for path in out.iterdir()} == {"policy.stablehlo", "policy.json"}
