"""A machine's NVIDIA driver, as far as nvidia-smi shows it."""

import os

from jaxrl.runners.devices import hardware


def write_program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


class Machine:
    """At first it has no accelerator, whatever the real one has."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.without_gpus()
        monkeypatch.setenv("PATH", f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
        for name in ("JAX_PLATFORMS", "SLURM_JOB_ID", *hardware.SLURM_GRANTS):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setattr(hardware, "DEVICE_FILES", folder)
        monkeypatch.setattr(hardware, "PCI_DEVICES", folder / "pci")

    def without_gpus(self):
        write_program(self.folder / "bin" / "nvidia-smi", "echo No devices were found; exit 6")

    def with_gpus(self, driver="580.65.06", capability="9.0", used=(0,)):
        """A `capability` of None is a driver too old to know that field."""
        fields = {"uuid": [f"GPU-{i}" for i in range(len(used))], "memory.used": used}
        fields |= {"driver_version": [driver] * len(used)}
        fields |= {"compute_cap": [capability] * len(used)} if capability else {}
        cases = [f"*={k}) printf '%s\\n' {' '.join(map(str, x))};;" for k, x in fields.items()]
        body = f"case $1 in {' '.join(cases)} *) exit 2;; esac"
        write_program(self.folder / "bin" / "nvidia-smi", body)

    def with_pci_device(self, vendor, device):
        (folder := self.folder / "pci" / device).mkdir(parents=True)
        (folder / "vendor").write_text(f"{vendor}\n")
        (folder / "device").write_text(f"{device}\n")
