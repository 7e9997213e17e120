"""What this machine's vLLM will run on, what it needs to use an NVIDIA GPU, and how to supply what is lacking."""

import os
import platform
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from headrace.local.findings import Finding
from headrace.local.install.builds import PINNED_CUDA, Build, build_of, is_supported, supported_range
from headrace.workers.gpus import Gpu, Survey, needs_cuda_compatibility, survey

_ON_THE_CPU = "`headrace setup --cpu` installs a vLLM that needs no GPU."
# By CUDA's major version.
_LEAST_DRIVER = {12: 525, 13: 580}
# vLLM's own wheels need 2.28, and those of llguidance, which it requires, need this version.
_LEAST_GLIBC = (2, 31)


class Devices(NamedTuple):
    """`gpus` are those that the build can use, or every GPU if the build cannot be read."""

    build: Build | None
    gpus: list[Gpu]
    findings: list[Finding]

    def tell_problems(self, tell: Callable[[str], None]) -> None:
        for finding in self.findings:
            if finding.remedy:
                tell(str(finding))


def devices_for(python: Path) -> Devices:
    build, found = build_of(python), survey()
    if build is None:
        return Devices(None, found.gpus, [])
    findings = [] if is_supported(build.version) else [_untested(build)]
    if build.cuda:
        return Devices(build, found.gpus, findings + _cuda_findings(python, build, found))
    if build.device == "CPU" and (found.gpus or found.trouble):
        findings.append(_unused(python, found))
    return Devices(build, [], findings)


def _untested(build: Build) -> Finding:
    detail = f"{build.version}, and Headrace is tested with {supported_range()}."
    return Finding("vLLM's version", False, detail, "Install one of those.")


def _unused(python: Path, found: Survey) -> Finding:
    if not found.gpus:
        detail = f"A GPU is present but unusable, so the model runs on the CPU. {found.trouble}"
        return Finding("gpu", True, detail, "When that is mended, run `headrace setup`.")
    detail = f"{found.gpus[0].name} is present but unusable: this vLLM is built for the CPU, and runs there."
    ours = python != Path(sys.executable)
    return Finding("gpu", True, detail, "Run `headrace setup`." if ours else "Install vLLM's CUDA build in its place.")


def _cuda_findings(python: Path, build: Build, found: Survey) -> list[Finding]:
    if not (found.gpus and found.driver and build.cuda):
        problem = f"A GPU is present but unusable. {found.trouble}" if found.trouble else "No NVIDIA GPU was found."
        return [Finding("gpu", False, f"This vLLM needs one. {problem}", _ON_THE_CPU)]
    names = ", ".join(f"{gpu.id} ({gpu.name})" for gpu in found.gpus)
    return [
        Finding("gpu", True, names, found.trouble),
        _driver(found.driver, build.cuda),
        _glibc(),
        _compiler(),
        _flashinfer(python, "flashinfer-cubin" in build.packages),
    ]


def findings_before_install(found: Survey) -> list[Finding]:
    """Whether this machine has what the CUDA build will need."""
    # With --gpu and none in sight, as when an image is built, there is no driver to check.
    driver = [_driver(found.driver, PINNED_CUDA)] if found.driver else []
    detail = "Its kernels are not on PyPI. They are fetched from FlashInfer's own index, after vLLM."
    remedy = "There is no nvcc to compile them if that index is out of reach. A CUDA toolkit in CUDA_HOME has one."
    return [*driver, _glibc(), _compiler(), Finding("FlashInfer", True, detail, None if _nvcc() else remedy)]


def _driver(version: str, cuda: int) -> Finding:
    least = _LEAST_DRIVER.get(cuda, 0)
    if int(version.partition(".")[0]) >= least:
        return Finding("driver", True, version, None)
    detail = f"{version}, and vLLM for CUDA {cuda} needs {least} or later."
    if needs_cuda_compatibility():
        return Finding("driver", True, detail, "VLLM_ENABLE_CUDA_COMPATIBILITY is set. It works on data-centre GPUs.")
    remedy = (
        "Upgrade the driver. On a data-centre GPU, you can instead install NVIDIA's cuda-compat package "
        "and set VLLM_ENABLE_CUDA_COMPATIBILITY=1."
    )
    return Finding("driver", False, detail, remedy)


def _glibc() -> Finding:
    name, version = platform.libc_ver()
    if name == "glibc" and tuple(map(int, version.split(".")[:2])) >= _LEAST_GLIBC:
        return Finding("glibc", True, version, None)
    least = ".".join(map(str, _LEAST_GLIBC))
    detail = f"{version if name == 'glibc' else 'None'}, and the wheels that vLLM installs need {least} or later."
    remedy = "Use Ubuntu 20.04, Debian 11, RHEL 9 or later, or the gpu-worker image of deploy/Dockerfile."
    return Finding("glibc", False, detail, remedy)


def _compiler() -> Finding:
    named = os.environ.get("CC")
    # Triton's own order.
    found = shutil.which(named or "gcc") or shutil.which(named or "clang")
    if found:
        return Finding("C compiler", True, found, None)
    missing = f"CC names {named!r}, which is not a program" if named else "None"
    detail = f"{missing}, and Triton compiles a launcher for each of vLLM's kernels."
    return Finding("C compiler", False, detail, "Install gcc (`apt install build-essential`), or name one in CC.")


def _flashinfer(python: Path, has_kernels: bool) -> Finding:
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


def _nvcc() -> str | None:
    """Look for nvcc where FlashInfer does."""
    if toolkit := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        return shutil.which(f"{toolkit}/bin/nvcc")
    return shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
