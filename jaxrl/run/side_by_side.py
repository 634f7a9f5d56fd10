"""Runs that share a process, each in a thread, and that stop together."""

import queue
import signal
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from jaxrl.run.signals import Stopped, StopRequest
from jaxrl.runners.trainer import Trainer


def in_threads[Job, Result](
    train: Callable[[Job, StopRequest], Result], jobs: Iterable[Job], at_once: int
) -> list[Result]:
    """A signal, or an error in one, makes all of them save and stop."""

    def guarded(job: Job) -> Result:
        try:
            return train(job, stop)
        except BaseException:
            stop.signal_number = stop.signal_number or signal.SIGTERM
            raise

    with StopRequest() as stop, ThreadPoolExecutor(at_once, "run") as threads:
        endings = [threads.submit(guarded, job) for job in jobs]
    if errors := list(filter(None, (ending.exception() for ending in endings))):
        raise min(errors, key=lambda error: isinstance(error, Stopped))  # The cause comes first.
    return [ending.result() for ending in endings]


def train_side_by_side(
    train: Callable[[range, Trainer, StopRequest], None],
    groups: list[range],
    trainers: list[Trainer],
) -> None:
    """`--seeds-at-once`: one seed acts while another's host environment steps."""
    idle: queue.SimpleQueue[Trainer] = queue.SimpleQueue()
    for trainer in trainers:
        idle.put(trainer)

    def train_one(seeds: range, stop: StopRequest) -> int:
        trainer = idle.get()
        try:
            if not stop.signal_number:
                train(seeds, trainer, stop)
        finally:
            idle.put(trainer)
        return stop.signal_number

    if signal_number := max(in_threads(train_one, groups, len(trainers))):
        raise Stopped("Stopped between two seeds. Carry on with --resume.", signal_number)
