"""`--seeds-at-once`: host environments' seeds in threads, so that one acts while another steps."""

import queue
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from jaxrl.run.signals import Stopped, StopRequest
from jaxrl.runners.trainer import Trainer


def train_side_by_side(
    train: Callable[[range, Trainer, StopRequest], None],
    groups: list[range],
    trainers: list[Trainer],
) -> None:
    """A signal, or an error in one, makes all of them save and stop."""
    idle: queue.SimpleQueue[Trainer] = queue.SimpleQueue()
    for trainer in trainers:
        idle.put(trainer)

    def train_one(seeds: range) -> None:
        trainer = idle.get()
        try:
            if not stop.signal_number:
                train(seeds, trainer, stop)
        except BaseException:
            stop.signal_number = stop.signal_number or signal.SIGTERM
            raise
        finally:
            idle.put(trainer)

    with StopRequest() as stop, ThreadPoolExecutor(len(trainers), "seed") as threads:
        endings = [threads.submit(train_one, seeds) for seeds in groups]
    if errors := list(filter(None, (ending.exception() for ending in endings))):
        raise min(errors, key=lambda error: isinstance(error, Stopped))  # The cause comes first.
    if stop.signal_number:
        raise Stopped("Stopped between two seeds. Carry on with --resume.", stop.signal_number)
