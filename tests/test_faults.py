"""Each way of losing a run, really caused."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import types

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TINY, assert_same_run, final_state, logged, words_of
from probes import KINDS, Corridor
from processes import command, launch, wait_until

import envs
import jaxrl
from jaxrl.run.storage import checkpoints
from jaxrl.run.storage.checkpoints import import_orbax
from jaxrl.run.storage.folder import saved_steps

LONG = TINY | {
    "total_steps": 24_000,
    "log_interval": 1600,
    "eval_interval": 0,
    "checkpoint_interval": 0,
}


def train(**options):
    return jaxrl.train(envs.make("CartPole-v1"), **options)


def steps_saved(run):
    return saved_steps(run / "checkpoints" / "seed-1")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    train(run_dir=(run := tmp_path_factory.mktemp("finished")), **TINY)
    return run


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


@pytest.mark.slow
def test_signals_save_and_a_folder_in_use_is_refused(tmp_path):
    train(run_dir=tmp_path / "whole", **LONG)
    run, words = tmp_path / "run", [*words_of(LONG), "--run-dir", tmp_path / "run"]
    for number in (signal.SIGINT, signal.SIGTERM):
        rows, process = len(logged(run)) if run.exists() else 0, launch("train.ppo", *words)
        wait_until(lambda n=rows: (run / "train.csv").exists() and len(logged(run)) > n, process)
        process.send_signal(signal.SIGSTOP)
        with pytest.raises(jaxrl.UserError, match="in use"):
            train(resume=run)
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        said = process.communicate()[1]
        assert process.returncode == 128 + number
        assert f"Saved and stopped at step {steps_saved(run)[-1]:,}" in said
        assert "Traceback" not in said
        assert int(logged(run)[-1]["timesteps"]) <= steps_saved(run)[-1] < LONG["total_steps"]
        words = ["--resume", run]
    train(resume=run)
    assert_same_run(run, tmp_path / "whole")


def test_another_run_is_never_overwritten(run, finished):
    with pytest.raises(jaxrl.UserError, match="already holds a run"):
        train(run_dir=run, seed=2, **TINY)
    assert_same_run(run, finished)


def test_checkpoints_come_by_steps_or_by_time_and_are_pruned(finished, tmp_path):
    assert steps_saved(finished) == [384, 576, 768]
    by_time = {"checkpoint_interval": 0, "checkpoint_minutes": 1e-9, "keep_checkpoints": 2}
    train(run_dir=tmp_path, **TINY | by_time)
    assert steps_saved(tmp_path)[1:] == [768]  # The other is wherever a stretch ended.


def truncate_data(path):
    for file in path.glob("state/**/d/*"):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def alter_note(path):
    note = path / "note" / "metadata"
    note.write_text(note.read_text().replace('"update": 12', '"update": 11'))


def alter_a_weight(path):
    """Through Orbax, so that its own files are all in order and only our checksum can tell."""
    arrays = checkpoints.read_latest(path.parent).arrays
    arrays["agent:policy:params:policy:output:kernel"].view(np.uint32)[0, 0] ^= 1
    with checkpoints.import_orbax().StandardCheckpointer() as writer:
        writer.save(path / "state", arrays, force=True)


def empty_everything(path):
    for file in filter(os.path.isfile, path.rglob("*")):
        file.write_bytes(b"")


@pytest.mark.parametrize("damage", [truncate_data, alter_note, alter_a_weight, empty_everything])
def test_a_damaged_checkpoint_is_reported_and_the_one_before_used(run, finished, damage, capsys):
    damage(run / "checkpoints" / "seed-1" / "768")
    assert jaxrl.load(run).timesteps == 576
    train(resume=run)
    said = capsys.readouterr().err
    assert "768 is damaged" in said
    assert "Resuming from step 576" in said
    assert_same_run(run, finished)
    assert len(list(run.glob("checkpoints/seed-1/damaged-768-*"))) == 1


def test_with_every_checkpoint_damaged_nothing_is_thrown_away(run, finished):
    for step in steps_saved(run):
        truncate_data(run / "checkpoints" / "seed-1" / str(step))
    with pytest.raises(jaxrl.UserError, match="Every checkpoint"):
        train(resume=run)
    assert logged(run) == logged(finished)


def test_a_finished_run_without_checkpoints_is_not_started_over(run, finished):
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(jaxrl.UserError, match="checkpoints are gone"):
        train(resume=run)
    assert logged(run) == logged(finished)


def test_a_later_format_is_refused_by_name(run):
    identity = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(identity | {"format_version": 99}))
    with pytest.raises(jaxrl.UserError, match="format version 99"):
        train(resume=run)


FULL_DISK = """
set -e
mount -t tmpfs -o size=8m tmpfs disk
cp -r run disk/run
head -c "$(( ($(df --output=avail -k disk | tail -1) - $1) * 1024 ))" /dev/zero >disk/filler
status=0
"$0" -m train.ppo --resume disk/run --total-steps 1536 || status=$?
cp -r disk/run after
exit $status
"""


@pytest.mark.parametrize("free_kib", [0, 80])
@pytest.mark.slow
def test_a_full_disk_is_one_error_and_harms_no_checkpoint(run, finished, tmp_path, free_kib):
    (tmp_path / "disk").mkdir()
    private = ["unshare", "--map-root-user", "--mount"]
    can_mount = [*private, "mount", "-t", "tmpfs", "tmpfs", tmp_path / "disk"]
    if not shutil.which("unshare") or subprocess.run(can_mount, capture_output=True).returncode:
        pytest.skip("cannot mount a small private file system here")
    words = [*private, "bash", "-c", FULL_DISK, sys.executable, str(free_kib)]
    result = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1, result.stderr
    _, message = result.stderr.split("error: ")
    cause, *hints = message.splitlines()
    assert "No space left on device" in cause
    assert [hint.endswith("--resume disk/run") for hint in hints] == [True] * bool(free_kib)
    assert ("Resuming" in result.stderr) == bool(free_kib)  # With none, it stops at the start.
    assert "Traceback" not in result.stderr
    # How many more fit depends on the file system. Each that is there must be whole.
    kept = steps_saved(tmp_path / "after")
    assert len(kept) >= 3
    assert kept[-1] < 1536
    if not free_kib:
        assert kept == [384, 576, 768]
        np.testing.assert_equal(final_state(tmp_path / "after"), final_state(finished))
    for folder in (tmp_path / "after", run):
        train(resume=folder, total_steps=1536)
    assert_same_run(tmp_path / "after", run)


@pytest.mark.parametrize(("module", "shown"), [("orbax.checkpoint", False), ("users_game", True)])
def test_only_orbaxs_abandoned_writes_fail_in_silence(module, shown, caplog):
    async def write():
        raise OSError("No space left on device")

    async def abandon():
        asyncio.ensure_future(types.FunctionType(write.__code__, {"__name__": module})())  # noqa: RUF006
        await asyncio.sleep(0)

    import_orbax()
    asyncio.run(abandon())
    assert ("never retrieved" in caplog.text) == shown


class Poisoned(Corridor):
    """Its 40th step, in the third update, pays NaN until it is cured."""

    cured = False

    def step(self, key, position, action):
        position, outcome = super().step(key, position, action)
        return position, outcome._replace(
            reward=jnp.where((position == 40) & (not self.cured), jnp.nan, 1.0)
        )


@pytest.mark.parametrize(
    "kind", [pytest.param(KINDS["jax"], id="jax"), pytest.param(KINDS["host"], id="host")]
)
@pytest.mark.slow
def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_state(kind, tmp_path):
    env = Poisoned(50, "terminated")
    with pytest.raises(jaxrl.RunFailed, match=r"Update 3 of seed 1 .* after update 2 is saved"):
        jaxrl.train(kind(env), run_dir=tmp_path / "run", **TINY)
    assert steps_saved(tmp_path / "run") == [128]
    env.cured = True
    jaxrl.train(kind(env), resume=tmp_path / "run")
    jaxrl.train(kind(env), run_dir=tmp_path / "whole", **TINY)
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_divergence_exits_with_status_1(tmp_path):
    result = command("train.ppo", *words_of(TINY), "--learning-rate", "1e38", "--run-dir", tmp_path)
    assert result.returncode == 1
    assert "not finite" in result.stderr.splitlines()[-1]
