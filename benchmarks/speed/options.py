"""The options of the throughput benchmarks, and the contenders that they select."""

import sys
from typing import Any

from benchmarks.speed.peer_envs import PeerUnavailable, peer_python
from benchmarks.speed.timing import PEERS
from jaxrl.support.progress import say
from jaxrl.support.settings import Count, settings

OURS = [sys.executable, "-m", "benchmarks.speed.our_contender"]


@settings
class BenchmarkOptions:
    """The benchmark."""

    json: str | None = None
    """A file to write the results to."""
    rounds: Count = 5
    """Timed rounds for each contender, after one that warms up; five times as many short ones."""
    only: tuple[str, ...] = ()
    """Run just the contenders whose names hold one of these words; for engines, also games."""
    peer_python: tuple[str, ...] = ()
    """Interpreters that have the peers. Without any, the peers are installed into the cache."""
    synthetic: bool = False
    """Use random frames instead of bigfish. Chosen by itself where EnvPool is missing."""

    @property
    def short_rounds(self) -> int:
        """Where a round takes a second, many of them cancel a machine's drift better."""
        return 5 * self.rounds

    def wants(self, name: str) -> bool:
        return not self.only or any(word.lower() in name.lower() for word in self.only)

    def peer(self, package: str, script: str, skipped: dict[str, Any]) -> list[str] | None:
        """The command that runs a peer's script; if there is none, `skipped` gets the reason."""
        try:
            return [peer_python(package, list(self.peer_python)), str(PEERS / script)]
        except PeerUnavailable as error:
            say(f"Skipping {package}: {error}")
            skipped[package] = {"skipped": str(error)}
            return None
