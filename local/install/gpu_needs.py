"""What vLLM needs of a machine before it can use an NVIDIA GPU, and how to supply each."""

import os
import platform
import shutil
from pathlib import Path

from headrace.local.findings import Finding

# By CUDA's major version.
_LEAST_DRIVER = {12: 525, 13: 580}
# vLLM's own wheels need 2.28, and those of llguidance, which it requires, need this version.
_LEAST_GLIBC = (2, 31)


def driver(version: str, cuda: int) -> Finding:
    least = _LEAST_DRIVER.get(cuda, 0)
    if int(version.partition(".")[0]) >= least:
        return Finding("driver", True, version, None)
    detail = f"{version}, and vLLM for CUDA {cuda} needs {least} or later."
    if os.environ.get("VLLM_ENABLE_CUDA_COMPATIBILITY", "").lower() in ("1", "true"):
        return Finding("driver", True, detail, "VLLM_ENABLE_CUDA_COMPATIBILITY is set. It works on data-centre GPUs.")
    remedy = (
        "Upgrade the driver. On a data-centre GPU, you can instead install NVIDIA's cuda-compat package "
        "and set VLLM_ENABLE_CUDA_COMPATIBILITY=1."
    )
    return Finding("driver", False, detail, remedy)


def glibc() -> Finding:
    name, version = platform.libc_ver()
    if name == "glibc" and tuple(map(int, version.split(".")[:2])) >= _LEAST_GLIBC:
        return Finding("glibc", True, version, None)
    least = ".".join(map(str, _LEAST_GLIBC))
    detail = f"{version if name == 'glibc' else 'None'}, and the wheels that vLLM installs need {least} or later."
    remedy = "Use Ubuntu 20.04, Debian 11, RHEL 9 or later, or the gpu-worker image of deploy/Dockerfile."
    return Finding("glibc", False, detail, remedy)


def compiler() -> Finding:
    named = os.environ.get("CC")
    # Triton's own order.
    found = shutil.which(named or "gcc") or shutil.which(named or "clang")
    if found:
        return Finding("C compiler", True, found, None)
    missing = f"CC names {named!r}, which is not a program" if named else "None"
    detail = f"{missing}, and Triton compiles a launcher for each of vLLM's kernels."
    return Finding("C compiler", False, detail, "Install gcc (`apt install build-essential`), or name one in CC.")


def flashinfer(python: Path, has_kernels: bool) -> Finding:
    """Only ever a warning: most models run without these kernels."""
    if has_kernels:
        return Finding("FlashInfer", True, "its kernels are installed", None)
    remedy = f"Run `{python.with_name('vllm')} download-kernels`, which fetches them from FlashInfer's own index."
    if _nvcc():
        return Finding("FlashInfer", True, "No kernels, so nvcc compiles them at first use, for minutes.", remedy)
    detail = "No kernels, and no nvcc to compile them. vLLM 0.34 and later do without, which may be slower."
    return Finding(
        "FlashInfer", True, detail, f"{remedy} Until then, an older vLLM needs VLLM_USE_FLASHINFER_SAMPLER=0."
    )


def flashinfer_plan() -> Finding:
    """The check of FlashInfer for a machine where vLLM is not installed yet."""
    detail = "Its kernels are not on PyPI. They are fetched from FlashInfer's own index, after vLLM."
    remedy = "There is no nvcc to compile them if that index is out of reach. A CUDA toolkit in CUDA_HOME has one."
    return Finding("FlashInfer", True, detail, None if _nvcc() else remedy)


def _nvcc() -> str | None:
    """Look for nvcc where FlashInfer does."""
    if toolkit := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        return shutil.which(f"{toolkit}/bin/nvcc")
    return shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
