"""The vLLM that GPU users get, laid over the CPU engine so that it runs here.

Its front end, core, scheduler and GPU model runner are real. Triton's kernels are interpreted, and the CPU build's
stand in for CUDA's.
"""

import os
import shutil
import subprocess
from importlib.metadata import distribution, distributions
from pathlib import Path

from packaging.requirements import Requirement
from uv import find_uv_bin

from headrace.local.home import home
from headrace.local.install import programs
from headrace.local.install.builds import CPU_VERSION, PINNED
from headrace.local.install.engine import caps_for, launcher
from tests.support.cluster import HEADRACE, ROOT

_PLATFORM = Path(__file__).with_name("gpu_runner_platform.py")
# The CPU engine has everything else that this vLLM needs.
_OWN_NEEDS = ("meteorjson", "mistral_common", "orjson", "xgrammar")


def overlay(version):
    """The folder that has this version, installed on first use."""
    python, _ = launcher()
    folder = home() / "test-vllm" / version.replace(".", "-")
    recipe = [version, *caps_for(version), *_OWN_NEEDS, *_PLATFORM.read_text().splitlines()]
    with programs.installing(folder, recipe) as needed:
        if needed:
            install = [find_uv_bin(), "pip", "install", "--quiet", "--no-deps"]
            # The other versions are only read, or imported once and in part.
            install += ["--compile-bytecode"] if version == PINNED else []
            install += ["--python", python, "--target", folder]
            subprocess.run([*install, f"vllm=={version}"], check=True)
            (vllm,) = distributions(name="vllm", path=[str(folder)])
            needs = [need for need in vllm.requires if Requirement(need).name in _OWN_NEEDS]
            subprocess.run([*install, *needs, *caps_for(version)], check=True)
            _link_cpu_kernels(folder)
            _register_platform(folder)
    return folder


def folder_of(version):
    """The folder that holds this version's `vllm` package."""
    if version != CPU_VERSION:
        return overlay(version)
    python, _ = launcher()
    (package,) = Path(python).parent.parent.glob("lib/python3.??/site-packages/vllm")
    return package.parent


def _link_cpu_kernels(folder):
    for kernels in folder_of(CPU_VERSION).glob("vllm/_C*.abi3.so"):
        (folder / "vllm" / kernels.name).unlink(missing_ok=True)
        (folder / "vllm" / kernels.name).symlink_to(kernels)


def _register_platform(folder):
    name = _PLATFORM.stem
    shutil.copy(_PLATFORM, folder)
    about = folder / f"{name}-0.dist-info"
    about.mkdir(exist_ok=True)
    (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 0\n")
    (about / "entry_points.txt").write_text(f"[vllm.platform_plugins]\n{name} = {name}:register\n")


def _headraces_metadata():
    """A folder with Headrace's package metadata, where the api reads its version."""
    folder = home() / "test-vllm" / "metadata"
    ours = distribution("headrace")
    about = folder / f"headrace-{ours.version}.dist-info"
    about.mkdir(parents=True, exist_ok=True)
    if not (about / "METADATA").exists():
        (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: headrace\nVersion: {ours.version}\n")
    return folder


def launcher_for(version):
    """The Python and the variables with which this version is the vLLM installed beside Headrace."""
    python, env = launcher()
    paths = [_headraces_metadata(), env["PYTHONPATH"], ROOT]
    if version != CPU_VERSION:
        paths.insert(0, overlay(version))
        env |= {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
        # In a shared cache, versions overwrite each other's notes on a model, which take ten seconds to make.
        env["VLLM_CACHE_ROOT"] = str(paths[0] / "cache")
    return python, env | {"PYTHONPATH": os.pathsep.join(map(str, paths))}


def headrace_on(version):
    """The `headrace` command on this version, and its variables."""
    python, env = launcher_for(version)
    return [python, *HEADRACE[1:]], env
