"""Joining other hosts, with a mock for JAX's part. `on_two_hosts.py` has real ones."""

import jax
import pytest

from jaxrl import UserError
from jaxrl.runners.devices.hosts import HostSettings, join


@pytest.fixture
def initialised(monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *a, **k: calls.append((a, k)))
    return calls


def test_clusters_are_looked_for_only_when_asked(initialised):
    join(HostSettings())
    assert not initialised
    join(HostSettings(distributed=True))
    join(HostSettings(coordinator="node1:29500", num_processes=4, process_id=3))
    join(HostSettings(coordinator="127.0.0.1:29500", num_processes=2, process_id=0))
    assert [
        (a, k["cluster_detection_method"], k["coordinator_bind_address"]) for a, k in initialised
    ] == [
        ((None, None, None), None, None),
        (("node1:29500", 4, 3), "deactivate", None),
        (("127.0.0.1:29500", 2, 0), "deactivate", "127.0.0.1:29500"),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coordinator": "node1:1"}, "Give all of"),
        ({"coordinator": "node1", "num_processes": 2, "process_id": 0}, "HOST:PORT"),
        ({"coordinator": "node1:1", "num_processes": 2, "process_id": 2}, "below 2"),
    ],
)
def test_bad_coordinator_flags_are_refused(options, message, initialised):
    with pytest.raises(UserError, match=message):
        join(HostSettings(**options))
    assert not initialised
