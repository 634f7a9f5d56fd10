import json
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import assert_same_state, logged, rewound
from probes import Counter, Cue, MaskedBandit, OnHost, configure

import jaxrl
from jaxrl.config.factory import make_agent
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.policy import apply_network, init_policy, next_memory
from jaxrl.parts.demonstrations import file
from jaxrl.parts.demonstrations.examples import Unpacked
from jaxrl.parts.demonstrations.file import Demonstrations, Episode
from jaxrl.parts.minibatches import flatten_batch
from jaxrl.runners.play.recording import play_episodes
from train import evaluate, record, trainer

FORMAT_1 = Path(__file__).parent / "fixtures" / "format-1" / "demonstrations.zip"
DT = {"context": 3, "token_size": 16, "transformer_layers": 1}


def counting(*episodes):
    """Episodes of `Counter`, which pays its action."""
    return [Episode(np.arange(len(a)), None, np.array(a), np.array(a, float)) for a in episodes]


def written(path, *episodes):
    file.write(path, Counter(), counting(*episodes))
    return Demonstrations.open(path)


@pytest.mark.parametrize("source", ["one chunk", "a chunk each", "format 1"])
def test_windows_stop_at_their_episodes_end(tmp_path, monkeypatch, source):
    monkeypatch.setattr(file, "CHUNK_BYTES", 1 if source == "a chunk each" else 10**6)
    data = written(tmp_path / "d", [1, 0, 1], [1, 1])
    assert data.chunks == 1 + (source == "a chunk each")
    data = Demonstrations.open(FORMAT_1) if source == "format 1" else data
    assert (data.episodes, data.steps, data.best_return) == (2, 5, 2)
    batch = Unpacked(data).windows(np.array([0, 2, 3]), 3)
    assert batch.real.tolist() == [[1, 1, 1], [1, 0, 0], [1, 1, 0]]
    assert (
        batch.obs[batch.real].tolist() == batch.timestep[batch.real].tolist() == [0, 1, 2, 2, 0, 1]
    )
    assert batch.action[batch.real].tolist() == [1, 0, 1, 1, 1, 1]
    assert batch.return_to_go[batch.real].tolist() == [2, 1, 1, 1, 2, 1]


def test_any_damage_is_an_error_or_changes_nothing(tmp_path):
    path = written(tmp_path / "d", [1, 0, 1], [1, 1]).path
    whole, expected, refused = path.read_bytes(), list(Demonstrations.open(path).read()), 0
    for place in range(0, len(whole), 3):
        for damaged in (
            whole[:place],
            whole[:place] + bytes([whole[place] ^ 16]) + whole[place + 1 :],
        ):
            path.write_bytes(damaged)
            try:
                np.testing.assert_equal(list(Demonstrations.open(path).read()), expected)
            except jaxrl.UserError:
                refused += 1
    assert refused > len(whole) / 3


def test_a_later_format_and_other_spaces_are_refused(tmp_path):
    with pytest.raises(jaxrl.UserError, match="was recorded on probes:Counter"):
        jaxrl.train(Cue(), "bc", data=FORMAT_1, run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    with zipfile.ZipFile(tmp_path / "d", "w") as archive:
        archive.writestr(file.HEADER, json.dumps({"kind": file.KIND, "format_version": 2}))
    with pytest.raises(jaxrl.UserError, match="Upgrade jaxrl"):
        Demonstrations.open(tmp_path / "d")


def test_recording_pairs_each_action_with_the_observation_before_it():
    episodes = list(play_episodes(Counter(), 40, 0))
    assert len(episodes) == 40
    for episode in episodes:
        assert episode.obs.tolist() == list(range(6))
        assert episode.reward.tolist() == episode.action.tolist()


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    config = configure("dt", **DT | {"transformer_layers": 2, "target_return": 4})
    agent = make_agent(config, Counter(), Kernels())
    policy = jax.jit(lambda key: init_policy(agent.network, key, False))(jax.random.key(0))
    policy = jax.tree.map(lambda x: 3 * x if x.ndim > 1 else x, policy)
    data = Unpacked(written(tmp_path_factory.mktemp("data") / "d", [1, 0, 1, 1, 0, 1]))
    return (
        agent.network,
        policy,
        data,
        lambda batch: jax.jit(agent.outputs_for)(policy, flatten_batch(batch), None).policy.logits,
    )


@pytest.mark.parametrize(
    ("changed", "real", "moved"),
    [
        ("obs", [1, 1, 1], [0, 1, 1]),
        ("return_to_go", [1, 1, 1], [0, 1, 1]),
        ("action", [1, 1, 1], [0, 0, 1]),
        ("obs", [1, 0, 1], [0, 1, 0]),
    ],
)
def test_the_transformer_is_causal_and_ignores_padding(transformer, changed, real, moved):
    *_, data, logits = transformer
    batch = data.windows(np.array([0]), 3)._replace(real=np.array([real], bool))
    column = getattr(batch, changed).copy()
    column[0, 1] = not column[0, 1]
    difference = logits(batch) != logits(batch._replace(**{changed: column}))
    assert difference.any(axis=1).tolist() == moved


def test_playing_gives_the_logits_of_training(transformer):
    network, policy, data, logits = transformer
    memory, play = network.initial_memory(1), jax.jit(apply_network, static_argnums=0)
    for t, action in enumerate([1, 0, 1, 1, 0, 1]):
        outputs = play(network, policy, np.array([t]), None, memory)
        played, memory = outputs.policy, outputs.memory
        trained = logits(data.windows(np.array([max(0, t - 2)]), 3))[min(t, 2)]
        np.testing.assert_allclose(played.logits[0], trained, atol=1e-5)
        last, reward = np.array([t == 5]), np.float32([action])
        step = jaxrl.Step(None, reward, last, last & False, None, None, None)
        memory = next_memory(network, memory, np.array([action]), step)
    jax.tree.map(np.testing.assert_array_equal, memory, network.initial_memory(1))


@pytest.mark.slow
def test_the_transformer_delivers_the_return_that_it_is_asked_for(tmp_path):
    data, run = tmp_path / "mixed.zip", tmp_path / "run"
    record.main(
        [str(data), *["--env", "probes:Counter", "--policy", "random", "--episodes", "300"]]
    )
    words = f"--data {data} --run-dir {run} --epochs 10 --learning-rate 0.005 --eval-episodes 0"
    sizes = [word for name, x in DT.items() for word in (f"--{name}", str(x))]
    trainer.main([*words.split(), *sizes], "dt", "minihack", "")
    assert evaluate.main([str(run), "--target-return", "2"])["mean"] == 2
    on_host = OnHost(Counter())
    for episode in play_episodes(on_host, 40, 0, jaxrl.load(run).asked_for(5).player):
        assert episode.reward.sum() == 5


def test_cloning_honours_masks_and_resumes_exactly_on_the_same_data_only(tmp_path):
    env, data = MaskedBandit(), tmp_path / "best.zip"
    episodes = [e._replace(action=2 - ~e.mask[:, 2]) for e in play_episodes(env, 100, 0)]
    file.write(data, env, episodes)
    settings = {"data": data, "batch_size": 32, "learning_rate": 0.02, "checkpoint_interval": 512}
    settings |= {"head_sizes": [], "num_seeds": 2, "epochs": 20, "keep_checkpoints": 9}
    summary = jaxrl.train(env, "bc", run_dir=tmp_path / "whole", **settings)
    assert summary["final_eval"] > 1.4
    assert float(logged(tmp_path / "whole")[-1]["accuracy"]) == 1
    jaxrl.train(env, "bc", resume=rewound(tmp_path / "whole", tmp_path / "cut", 512))
    assert_same_state(tmp_path / "whole", tmp_path / "cut")
    rows = [sorted(logged(tmp_path / name), key=str) for name in ("whole", "cut")]
    assert rows[0] == rows[1]
    file.write(data, env, episodes[::-1])
    with pytest.raises(jaxrl.UserError, match="data_checksum"):
        jaxrl.train(env, "bc", resume=tmp_path / "cut")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--env probes:Counter", "has no oracle"),
        ("--env probes:Target", "needs discrete actions"),
        ("--env probes:Counter --total-steps 5000", "total_steps follows from"),
        ("--data nowhere.zip", "Cannot read nowhere.zip"),
        (f"--data {FORMAT_1} --attention-heads 3", "cannot share"),
    ],
)
def test_refusals(words, message):
    with pytest.raises(jaxrl.UserError, match=message):
        trainer.main(words.split(), "dt", "minihack", "")
