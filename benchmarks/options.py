"""The options of the throughput benchmarks, and the contenders that they select."""

import sys
from typing import Any

from benchmarks.peer_envs import PeerUnavailable, peer_python
from benchmarks.race import PEERS
from jaxrl.run.progress import say
from jaxrl.settings import Count, settings

OURS = [sys.executable, "-m", "benchmarks.ours"]


@settings
class BenchmarkOptions:
    """The benchmark."""

    json: str | None = None
    """A file to write the results to."""
    rounds: Count = 5
    """Timed rounds for each contender, after one that warms up."""
    only: tuple[str, ...] = ()
    """Run just the contenders whose names hold one of these words, such as jaxrl."""
    peer_python: tuple[str, ...] = ()
    """Interpreters that have the peers. Without any, the peers are installed into the cache."""
    synthetic: bool = False
    """Use random frames instead of bigfish. Chosen by itself where EnvPool is missing."""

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
