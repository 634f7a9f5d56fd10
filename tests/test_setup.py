"""Which JAX is installed, with stand-ins for nvidia-smi and pip."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from stand_ins import Machine, write_program

from jaxrl.runners.devices import hardware

ROOT = Path(__file__).parents[1]
SCRIPT = "jaxrl/runners/devices/hardware.py"
PYTHON = f"""
site=.venv/lib/python/site-packages
case "$*" in
  -I*) echo looked >>calls; exec {sys.executable} "$@";;
  *"pip list"*) echo numpy==2; echo nvidia-cublas==13; ls $site | sed 's/$/==1/';;
  *"pip uninstall"*) shift 5; echo uninstall "$@" >>calls; cd $site; rm -rf "$@";;
  *"pip install"*)
    for last; do :; done
    echo "$last" >>calls
    case $last in
      *cuda]) mkdir -p $site/jax_cuda13_plugin;;
      *cuda12]) mkdir -p $site/jax_cuda12_plugin;;
      *tpu]) mkdir -p $site/libtpu;;
    esac;;
esac
"""


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


@pytest.fixture
def setup(tmp_path, machine):
    """Runs the script in a clone, and gives what it asked of pip, and what it said."""
    clone = tmp_path / "clone"
    for name in ("scripts/setup", SCRIPT, "pyproject.toml", "constraints.txt"):
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name)
    write_program(clone / ".venv/bin/python", PYTHON)

    def run(hidden="looked", **variables):
        (clone / "calls").write_text("")
        done = subprocess.run(
            clone / "scripts/setup", env=os.environ | variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return [x for x in (clone / "calls").read_text().splitlines() if x != hidden], done.stderr

    return run


@pytest.mark.parametrize(
    ("driver", "capability", "extra"),
    [
        ("580.65.06", "7.5", "cuda"),
        ("595.10", "12.0", "cuda"),
        ("580.65.06", "7.0", "cuda12"),
        ("575.57.08", "9.0", "cuda12"),
        ("525.60.13", "[N/A]", "cuda12"),
    ],
)
def test_the_extra_fits_the_driver_and_the_gpu(driver, capability, extra, machine):
    machine.with_gpus(driver, capability)
    assert hardware.fitting_extra() == extra


def test_a_gpu_that_no_build_can_use_is_named(machine):
    (machine.folder / "nvidia0").touch()
    with pytest.raises(hardware.UnsupportedGpu, match="driver does not answer"):
        hardware.fitting_extra()
    machine.with_gpus(capability="5.0")
    with pytest.raises(hardware.UnsupportedGpu, match=r"capability 5\.0, and JAX needs 5\.2"):
        hardware.fitting_extra()


def test_a_tpu_is_told_from_googles_network_card(machine):
    machine.with_pci_device("0x1ae0", "0x0042")
    assert hardware.fitting_extra() == ""
    machine.with_pci_device("0x1ae0", "0x0063")
    assert hardware.fitting_extra() == "tpu"


@pytest.mark.slow
def test_setup_follows_the_machine_and_installs_only_when_it_must(machine, setup):
    assert setup()[0] == [".[dev]"]
    machine.with_gpus()
    assert setup(hidden=None, JAX_PLATFORMS="cpu") == ([], "")
    assert setup()[0] == [".[dev,cuda]"]
    assert setup() == ([], "")
    machine.with_gpus(capability="7.0")
    assert setup()[0] == ["uninstall nvidia-cublas jax_cuda13_plugin", ".[dev,cuda12]"]
    machine.with_gpus()
    assert setup() == ([], "")


def test_a_login_node_installs_what_is_named_and_keeps_it(setup, tmp_path):
    assert setup(JAX_PLATFORMS="cuda")[0] == [".[dev,cuda]"]
    assert setup() == ([], "")
    (tmp_path / "clone" / "constraints.txt").write_text("newer")
    assert setup()[0] == [".[dev,cuda]"]


def test_an_old_driver_gets_the_cpus_build_and_a_message(machine, setup):
    machine.with_gpus("470.82.01", None)
    calls, said = setup()
    assert calls == [".[dev]"]
    assert "driver is version 470, and JAX needs 525 or newer" in said


@pytest.mark.parametrize(
    ("driver", "present", "extra"),
    [
        ("580.1", "jax", "cuda"),
        ("550.1", "jax", "cuda12"),
        ("580.1", "jax-cuda12-plugin", "cuda12"),
    ],
)
def test_the_notebook_chooses_alike(driver, present, extra, machine):
    machine.with_gpus(driver)
    cells = json.loads((ROOT / "notebooks" / "accelerator.ipynb").read_text())["cells"]
    names, run, installed = {"SOURCE": "git+clone"}, subprocess.run, []
    exec("".join(cells[1]["source"]).partition("from IPython")[0], names)
    names["metadata"] = metadata = mock.Mock()
    metadata.distribution().locate_file = ROOT.joinpath
    metadata.distributions.return_value = [package := mock.Mock()]
    package.name = present
    names["subprocess"] = mock.Mock(
        run=lambda words, **k: installed.append(words[-1]) if "pip" in words else run(words, **k)
    )
    exec("".join(cells[4]["source"]), names)
    assert installed[-1] == f"jaxrl[{extra}] @ git+clone"
