"""A replay is saved with every checkpoint, and nothing that was learnt is lost."""

import json
import zipfile

import jax
import numpy as np
import pytest
from helpers import assert_same_run, final_state, slow
from probes import Target

import jaxrl
from jaxrl.run.storage import replay_file
from jaxrl.run.storage.folder import saved_steps
from jaxrl.run.storage.replay_file import ReplayFiles
from jaxrl.run.training import make_request

SAC = {"num_envs": 2, "num_steps": 16, "learning_starts": 16, "batch_size": 8, "replay_size": 512}
SAC |= {"head_sizes": [4], "total_steps": 192, "checkpoint_interval": 64, "log_interval": 64}
SAC |= {"eval_episodes": 2}


def blocks_in(folder):
    files = folder.glob("replay-*.zip")
    return {int(x.stem[7:]): len(zipfile.ZipFile(x).namelist()) - 1 for x in files}


def loaded(folder, step, like):
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), like)
    return jax.device_get((files := ReplayFiles(folder)).load(step, shapes)), files


def test_a_save_writes_the_changed_blocks_and_old_files_go_once_they_are_overwritten(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(replay_file, "BLOCK_BYTES", 64)
    ring, random = np.zeros((16, 16), np.float32), np.random.default_rng(0)
    files, replay = ReplayFiles(tmp_path), {"ring": ring, "none": np.zeros((0, 3), bool)}
    for step in range(1, 13):
        ring[np.arange(4 * step, 4 * step + 4) % 16] = random.random((4, 16))
        files.save(step, replay, exiting=False)
        restored, files = loaded(tmp_path, step, replay)
        np.testing.assert_equal(restored, replay)
    assert blocks_in(tmp_path) == dict.fromkeys(range(9, 13), 4)

    (tmp_path / "replay-10.zip").write_bytes(b"")
    assert "replay-10.zip is damaged" in files.fault(12)


def test_a_file_is_not_kept_for_a_few_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(replay_file, "BLOCK_BYTES", 64)
    random, files = np.random.default_rng(0), ReplayFiles(tmp_path)
    ring = random.random((16, 16), np.float32)
    for step in range(1, 4):
        ring[1:] = random.random((15, 16))
        files.save(step, {"ring": ring}, exiting=False)
    assert blocks_in(tmp_path) == {3: 16}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    run = tmp_path_factory.mktemp("whole")
    jaxrl.train(Target(), "sac", run_dir=run, **SAC)
    return run


@pytest.mark.parametrize("killed_at", [slow(64), 128])
def test_a_kill_between_the_weights_and_the_replay_loses_nothing(
    whole, tmp_path, monkeypatch, killed_at
):
    def save(files, step, *rest):
        if step == killed_at:
            assert step in saved_steps(tmp_path / "checkpoints" / "seed-1")
            raise KeyboardInterrupt
        return usual(files, step, *rest)

    usual = ReplayFiles.save
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(ReplayFiles, "save", save)
        jaxrl.train(Target(), "sac", run_dir=tmp_path, keep_checkpoints=1, **SAC)
    assert "replay_lost_at" not in jaxrl.train(Target(), "sac", resume=tmp_path)
    assert_same_run(tmp_path, whole)


@pytest.mark.slow
def test_a_summary_says_where_a_run_went_on_without_its_replay(tmp_path):
    jaxrl.train(Target(), "sac", run_dir=tmp_path, save_replay="never", **SAC)
    jaxrl.train(Target(), "sac", resume=tmp_path, total_steps=256)
    assert json.loads((tmp_path / "summary.json").read_text())["replay_lost_at"] == [192]


def test_init_from_brings_the_critics_the_targets_and_the_temperature(whole, tmp_path, capsys):
    still = {"learning_rate": 0, "tau": 0, "seed": 2}
    jaxrl.train(Target(), "sac", run_dir=tmp_path, init_from=str(whole), **SAC | still)
    (parent,), (child,) = final_state(whole), final_state(tmp_path)
    kinds = "policy", "critics", "target_critics", "own:logarithm"
    for kind in kinds:
        names = [name for name in parent if name.startswith(f"agent:{kind}")]
        assert names
        np.testing.assert_equal([child[x] for x in names], [parent[x] for x in names])
    assert child["agent:critic_optimiser:count"] > parent["agent:critic_optimiser:count"]
    said = capsys.readouterr().err
    assert "critics, target_critics, actor_optimiser, critic_optimiser, ticks and own." in said
    assert "Started afresh: steps_learnt." in said


def test_a_child_computes_what_its_parent_did(whole):
    child = make_request(Target(), "ppo", {"init_from": str(whole)}).config
    assert (child.network.activation, child.update.obs_norm) == ("relu", False)
    with pytest.raises(jaxrl.UserError, match="temperature would change nothing"):
        jaxrl.train(Target(), "sac", init_from=str(whole), temperature=0.01)
