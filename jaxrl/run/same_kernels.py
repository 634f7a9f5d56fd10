"""Keeps a run on one choice of trunk: from start to end, and on all of its hosts."""

import dataclasses

from jaxrl.kernels.paths import Kernels
from jaxrl.parts.agent import Agent, placed
from jaxrl.run.storage.checkpoints import latest_note
from jaxrl.run.storage.folder import PathLike, RunFolder
from jaxrl.runners.devices import hosts


def kernels_so_far(resume: PathLike | None) -> Kernels | None:
    """Those with which the run to resume was last saved."""
    if resume is None:
        return None
    folder = RunFolder(resume)
    notes = filter(None, (latest_note(folder.checkpoints_of(x)) for x in folder.seed_groups()))
    last = max(notes, key=lambda note: note["clock"]["elapsed_sec"], default=None)
    if last is None:
        return None
    names = last["kernels"].keys() & {field.name for field in dataclasses.fields(Kernels)}
    return Kernels(**{name: last["kernels"][name] for name in names})


def as_on_all_hosts(agent: Agent, notice: str | None) -> tuple[Agent, str | None]:
    """The CUDA trunk runs on every host or on none, since they must compile the same program."""
    kernels = agent.network.kernels
    for index, (has_it, theirs) in enumerate(hosts.exchange([kernels.cuda_trunk, notice])):
        if kernels.cuda_trunk and not has_it:
            reason = theirs or "XLA's trunk runs."
            without = dataclasses.replace(kernels, cuda_trunk=False)
            return placed(agent, without), f"All hosts follow process {index}: {reason}"
    return agent, notice
