"""Whatever bytes a reader is given, it returns a value or refuses in one sentence."""

import contextlib
import json
import zipfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envs.pyre.env import BUILT_IN
from envs.pyre.plan_files import read_plans
from envs.racer.new_tracks import read_track
from jaxrl import UserError
from jaxrl.config.methods import default_config
from jaxrl.config.yaml_file import read_settings, read_text
from jaxrl.parts.demonstrations.file import Demonstrations
from train import reference_model

FIXTURES = Path(__file__).parent / "fixtures"
TRACK = b"width: 80\nwaypoints: [[200, 150], [700, 150], [700, 450], [200, 450]]\n"
CONFIG = b"a: &x {gamma: 0.9, head_sizes: &s [8, 8]}\n<<: [*x]\nchannels: *s\nlabel: caf\xc3\xa9\n"
WORDS = [
    b"",
    b"null",
    b"-1",
    b"1e999",
    b"[]",
    b"{}",
    b'"a"',
    b"\n",
    b"*x",
    b"\0",
    b"true",
    b"9" * 30,
]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 8), st.sampled_from(WORDS) | st.binary(max_size=4)),
    min_size=1,
    max_size=3,
)
READERS = {
    "settings": (CONFIG, lambda path: default_config("ppo").override(read_settings(path))),
    "track": (TRACK, read_track),
    "plans": (Path(BUILT_IN).read_bytes(), read_plans),
    "model": ((FIXTURES / "model.pt").read_bytes(), reference_model.read_model),
    "demonstrations": (
        (FIXTURES / "format-1" / "demonstrations.zip").read_bytes(),
        lambda path: list(Demonstrations.open(path).read()),
    ),
}


def edited(data, edits):
    for place, length, new in edits:
        start = int(place * len(data))
        data = data[:start] + new + data[start + length :]
    return data


@pytest.mark.parametrize("kind", READERS)
def test_any_bytes_give_a_value_or_a_user_error(kind, tmp_path):
    (sample, read), path, original = READERS[kind], tmp_path / "file", tmp_path / "original"
    original.write_bytes(sample)
    assert read(original)

    @settings(max_examples=150)
    @given(EDITS, st.sampled_from(["file", "member", "alone"]), st.randoms())
    def check(edits, where, random):
        path.write_bytes(edited(b"" if where == "alone" else sample, edits))
        if where == "member" and zipfile.is_zipfile(original):  # Past the archive's checksums.
            with zipfile.ZipFile(original) as old, zipfile.ZipFile(path, "w") as new:
                names = [name for name in old.namelist() if name.endswith(("pkl", "json", "npy"))]
                chosen = random.choice(names)
                for name in old.namelist():
                    new.writestr(name, edited(old.read(name), edits * (name == chosen)))
        with contextlib.suppress(UserError):
            read(path)

    check()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_text_stays_the_same_in_each_usual_encoding(encoding, tmp_path):
    labels = [
        "a",
        "ab",
        "Gr\xf6\xdfe",
        "\u201cl\u2019\xe9t\xe9\u201d \u2013 5 \u20ac",
        "\xb5\xb2\xb1\xd7",
    ]
    if encoding != "cp1252":
        labels += [
            "\u03b3=0.9 \u03bb\u2192\u221e",
            "\u65b9\u6cd5",
            "\U0001f680\U0001f680",
            "\u041f\u041f\u041e",
        ]
    for text in (f"label: {label}{end}" for label in labels for end in ("", "\n", "\nseed: 12\n")):
        (tmp_path / "file").write_bytes(text.encode(encoding))
        assert read_text(tmp_path / "file") == text


def test_merge_keys_follow_yamls_order(tmp_path):
    (path := tmp_path / "study.yaml").write_text(
        "base: &base {algo: ppo, gamma: 0.9}\nmethods:\n  A: &a {<<: *base, clip: 0.3}\n"
        "  B: {gamma: 0.5, <<: [{clip: 0.1}, *a]}\n  C: *a\n"
    )
    a = {"algo": "ppo", "gamma": "0.9", "clip": "0.3"}
    methods = {"A": a, "B": a | {"gamma": "0.5", "clip": "0.1"}, "C": a}
    assert read_settings(path, sections={"methods": 2}) == {"methods": methods}
    path.write_text("ppo: &unused {gamma: 0.9}")
    with pytest.raises(UserError, match="ppo is nested"):
        read_settings(path)


def test_none_and_array_scalars_are_ordinary_settings():
    given = {"head_sizes": "None", "gamma": jnp.float32(0.5), "epochs": np.int64(3)}
    given |= {"obs_norm": np.False_, "channels": np.array([8, 4]), "clip": jnp.bfloat16(0.25)}
    values = default_config("ppo").override(given).values()
    assert [values[name] for name in given] == [(), 0.5, 3, False, (8, 4), 0.25]


def test_a_plans_whole_numbers_may_have_a_point(tmp_path):
    plan = {"cells": ["1111", "4021", "1111"], "spawns": [[1.0, 1.0]]}
    (path := tmp_path / "plan.json").write_text(json.dumps(plan))
    assert read_plans(path)[0].building.size.tolist() == [4, 3]
