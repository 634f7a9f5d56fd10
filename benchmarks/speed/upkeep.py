"""What a real run costs beyond training: logging, saving and memory.

It runs the main job's command at its default settings, but saves far more often than they do.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from jaxrl.run.logging.tables import read_rows
from jaxrl.run.storage.checkpoints import CheckpointWriter, read_latest
from jaxrl.run.storage.folder import RunFolder
from jaxrl.support.errors import RunFailed

# The first whole updates past 200,000 and 20,000 steps.
STEPS, EARLY_STEPS = 212_992, 32_768
SAVE_EVERY = 50_000
FLAGS = f"--env bigfish --total-steps {STEPS} --checkpoint-interval {SAVE_EVERY}"


def measure() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(Path(scratch, "run"))
        peaks = _run_and_watch(folder)
        summary = json.loads(folder.summary.read_text())
        save_sec, saves = _one_save_cpu_sec(folder, Path(scratch, "again")), STEPS // SAVE_EVERY + 1
    train_sec = STEPS / summary["steps_per_sec"]
    return {
        "run": f"python -m train.ugtc {FLAGS}",
        **{
            name: summary[name]
            for name in ("steps_per_sec", "bookkeeping_sec", "kernels", "precision")
        },
        "saves": saves,
        "cpu_sec_per_save": save_sec,
        # A background save takes a core from training, so its whole CPU time is charged too.
        "logging_and_saving_share": (summary["bookkeeping_sec"] + saves * save_sec) / train_sec,
        "peak_gb_in_update_to": {
            steps: peak / 1e9 for steps, peak in peaks.items() if steps <= STEPS
        },
        "late_over_early_memory": peaks[STEPS] / peaks[EARLY_STEPS],
        "peak_gb": max(peaks.values()) / 1e9,
    }


def _run_and_watch(folder: RunFolder) -> dict[int, int]:
    """The most resident memory seen during the update that ends at each step count."""
    command = [sys.executable, "-m", "train.ugtc", *FLAGS.split(), "--run-dir", str(folder.path)]
    peaks: dict[int, int] = {}
    with subprocess.Popen(command) as process:
        watched = psutil.Process(process.pid)
        try:
            while process.poll() is None:
                ends_at = (len(read_rows(folder.train_log)) + 1) * EARLY_STEPS // 2
                peaks[ends_at] = max(peaks.get(ends_at, 0), watched.memory_info().rss)
                time.sleep(0.2)
        finally:
            process.kill()  # Its folder is temporary, so it has nothing to save.
            process.wait()
    if process.returncode:
        raise RunFailed("The measured run failed.")
    return peaks


def _one_save_cpu_sec(folder: RunFolder, elsewhere: Path) -> float:
    checkpoint = read_latest(folder.checkpoints_of(folder.seed_groups()[0]))
    assert checkpoint
    started = time.process_time()
    writer = CheckpointWriter(elsewhere, keep=1)
    writer.save(1, checkpoint.arrays, checkpoint.note)
    writer.close()
    return time.process_time() - started
