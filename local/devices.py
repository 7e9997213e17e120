"""What this machine's vLLM will run on, and why a GPU that is there goes unused."""

import sys
from pathlib import Path
from typing import NamedTuple

from headrace.local.findings import Finding
from headrace.local.install import gpu_needs
from headrace.local.install.builds import Build, build_of, is_supported, supported_range
from headrace.workers.gpus import Gpu, Survey, survey

_ON_THE_CPU = "`headrace setup --cpu` installs a vLLM that needs no GPU."


class Devices(NamedTuple):
    """`gpus` are those that the build can use, or every GPU if the build cannot be read."""

    build: Build | None
    gpus: list[Gpu]
    findings: list[Finding]

    def problems(self) -> list[str]:
        return [str(finding) for finding in self.findings if finding.remedy]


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
        gpu_needs.driver(found.driver, build.cuda),
        gpu_needs.glibc(),
        gpu_needs.compiler(),
        gpu_needs.flashinfer(python, "flashinfer-cubin" in build.packages),
    ]
