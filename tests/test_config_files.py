"""Settings as people type and save them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl import UserError
from jaxrl.config.yaml_file import format_settings, read_settings
from jaxrl.support.settings import read_value

TEXT = "# réglages\nenv: BigFish\ntotal-steps: 25M\nlearning_rate: 3e-4\nlabel: Größe\nseed: 010\n"
TEXT += "advantage_norm: off\nanneal_lr: No\nhead_sizes:\n  - &width 32\n  - *width\ntarget_kl:\n"
EXPECTED = {"env": "bigfish", "total_steps": 25_000_000, "learning_rate": 3e-4, "label": "Größe"}
EXPECTED |= {"seed": 10, "advantage_norm": "off", "anneal_lr": False, "head_sizes": (32, 32)}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 60))


@pytest.mark.parametrize(
    "text", ["25_000_000", "25e6", "25M", "25m", "2.5e7", "25,000,000", "25000k", 25e6]
)
def test_counts(text):
    assert repr(read_value(text, int)) == "25000000"


@pytest.mark.parametrize(
    "text", ["2.5", "1,5", "25.000", "M", "", "1e999", "1e99999999999", "nan", True, [1]]
)
def test_not_counts(text):
    with pytest.raises(ValueError, match="whole number"):
        read_value(text, int)


@given(st.floats(allow_nan=False, allow_infinity=False), st.integers(-(10**15), 10**15))
def test_numbers_survive_being_written(real, whole):
    assert (read_value(repr(real), float), read_value(f"{whole:_}", int)) == (real, whole)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(resolved, tmp_path, encoding, newline):
    path = tmp_path / "mes réglages.yaml"
    path.write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert resolved("--config", path) == resolved() | EXPECTED


@pytest.mark.parametrize("label", ["a: b", "#1", "1e3", "007", "yes", "[x]", "=1+1", "é 'q'"])
def test_text_survives_being_written(tmp_path, label):
    (tmp_path / "c.yaml").write_text(format_settings({"label": label, "sizes": ()}), "utf-8")
    assert read_settings(tmp_path / "c.yaml") == {"label": label, "sizes": []}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rat: 1", "Did you mean learning_rate?"),
        ("num_envs: 8\nnum_envs: 4", "line 2: num_envs is set twice"),
        ("num_envs: 8\nnum-envs: 4", "num_envs is set twice, once as num-envs"),
        ("<<: {seed: 1, seed: 2}", "line 1: seed is set twice"),
        ("label: {{name}}", "line 1: expected a name"),
        ("lr: 1\nlearning_rate: 2", "learning_rate is set twice"),
        ("gamma: 0,99", "gamma is 0,99, but must be a finite number"),
        ("num_envs:", "num_envs is empty"),
        ("ppo:\n  gamma: 0.9", "ppo is nested"),
        ("base: &base {gamma: 0.9}\nppo: *base", "ppo is nested"),
        ("sizes:\n    - 1\n\t- 2", "A tab counts as one space"),
        ("- gamma", "`setting: value`"),
        ("gamma=0.9", "`setting: value`"),
        ("seed: 1\n---\nseed: 2", "one set of lines"),
        ("seed: [1", "line"),
        ("seed: *nothing", "line 1: found undefined alias"),
        ("resume: x", "Give it as a flag"),
        ("env: !!python/object/apply:os.getcwd []", "must be text"),
        ("a\x01\x02", "not a text file"),
        pytest.param(BOMB, "a1 is nested", id="aliases"),
        pytest.param("seed: " + "[" * 1000, "nested too deeply", id="depth"),
        pytest.param("#" * (2**20 + 1), "over 1 MB", id="size"),
    ],
)
def test_refusals(resolved, tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(UserError) as refusal:
        resolved("--config", tmp_path / "c.yaml")
    assert message in str(refusal.value)


def test_tags_and_empty_documents_change_nothing(tmp_path):
    text = "---\nsteps: !!float 1e6\nsizes: !!python/tuple [8]\nlabel: 'null'\nclip: Null\n---\n"
    (tmp_path / "c.yaml").write_text(text)
    expected = {"steps": "1e6", "sizes": ["8"], "label": "null", "clip": None}
    assert read_settings(tmp_path / "c.yaml") == expected


def test_one_file_serves_both_estimators(resolved, tmp_path, capsys):
    (tmp_path / "c.yaml").write_text("gae_lambda: 0.5\nlambda_fast: 0.25\n")
    assert resolved("--config", tmp_path / "c.yaml", algo="ppo")["gae_lambda"] == 0.5
    assert "Not used by ppo" in capsys.readouterr().err
    assert resolved("--config", tmp_path / "c.yaml")["lambda_fast"] == 0.25
