"""Finds this machine's NVIDIA GPUs, and says why one that is there cannot be used."""

import csv
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from headrace.base.settings import MIB

# vLLM's wheels have no kernels for anything older.
_LEAST_CAPABILITY = 7.5
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA = "0x10de"
_DISPLAY_CLASS = "0x03"
_QUERY_SECONDS = 60


class Gpu(NamedTuple):
    """`id` is the GPU's name in CUDA_VISIBLE_DEVICES. `memory` is unknown for a MIG slice, and for unified memory."""

    id: str
    uuid: str
    name: str
    memory: int | None = None


class Survey(NamedTuple):
    """The GPUs that this process may use. `trouble` says why any others cannot be used."""

    gpus: list[Gpu]
    driver: str | None = None
    trouble: str | None = None


def survey() -> Survey:
    if not shutil.which("nvidia-smi"):
        trouble = "nvidia-smi is missing. Install NVIDIA's driver, or in a container pass the GPU in (--gpus all)."
        return Survey([], trouble=trouble if _has_card() else None)
    try:
        rows = _query("index,uuid,name,memory.total,driver_version")
    except OSError as error:
        return Survey([], trouble=f"nvidia-smi fails: {error}")
    if not rows:
        return Survey([])
    *_, driver = rows[0]
    chosen = _chosen([Gpu(index, uuid, name, _bytes(memory)) for index, uuid, name, memory, _ in rows])
    if not chosen:
        return Survey([], driver, f"CUDA_VISIBLE_DEVICES={os.environ['CUDA_VISIBLE_DEVICES']!r} hides every GPU.")
    too_old = _too_old()
    old = ", ".join(f"GPU {gpu.id} ({gpu.name})" for gpu in chosen if gpu.uuid in too_old)
    trouble = f"vLLM needs compute capability {_LEAST_CAPABILITY} or more, which leaves out {old}."
    return Survey([gpu for gpu in chosen if gpu.uuid not in too_old], driver, trouble if old else None)


def needs_cuda_compatibility() -> bool:
    """Whether vLLM is told to load NVIDIA's libraries for a driver that is too old."""
    return os.environ.get("VLLM_ENABLE_CUDA_COMPATIBILITY", "").strip().lower() in ("1", "true")


def _query(fields: str) -> list[list[str]]:
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_QUERY_SECONDS)
    except subprocess.TimeoutExpired:
        raise OSError(f"It gave no answer in {_QUERY_SECONDS} seconds.") from None
    if done.returncode:
        raise OSError(" ".join((done.stdout + done.stderr).split())[:300])
    rows = csv.reader(done.stdout.splitlines(), skipinitialspace=True)
    # nvidia-smi prints warnings among the rows.
    return [row for row in rows if len(row) == len(fields.split(","))]


def _bytes(memory: str) -> int | None:
    """nvidia-smi gives a figure such as `24564 MiB`, or a reason in brackets."""
    number = memory.removesuffix(" MiB")
    return int(number) * MIB if number.isdigit() else None


def _chosen(gpus: list[Gpu]) -> list[Gpu]:
    """The GPUs that CUDA_VISIBLE_DEVICES names, by index or by the start of a UUID."""
    names = os.environ.get("CUDA_VISIBLE_DEVICES")
    if names is None:
        return gpus
    chosen = []
    for name in map(str.strip, names.split(",")):
        matches = [gpu for gpu in gpus if name == gpu.id or (name.startswith("GPU-") and gpu.uuid.startswith(name))]
        if matches:
            chosen.append(matches[0]._replace(id=name))
        elif name.startswith("MIG-"):
            chosen.append(Gpu(name, name, "a MIG slice"))
        else:
            break  # CUDA also ignores every name after one that it does not know.
    return chosen


def _too_old() -> set[str]:
    try:
        return {uuid for uuid, capability in _query("uuid,compute_cap") if float(capability) < _LEAST_CAPABILITY}
    except (OSError, ValueError):  # An old driver cannot say, and has a check of its own.
        return set()


def _has_card() -> bool:
    return any(
        (device / "vendor").read_text().strip() == _NVIDIA and (device / "class").read_text().startswith(_DISPLAY_CLASS)
        for device in _PCI_DEVICES.glob("*")
    )
