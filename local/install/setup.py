"""`headrace setup`: chooses the vLLM for this machine, and checks what it needs before it is downloaded."""

import sys
from collections.abc import Callable
from pathlib import Path

from headrace.base.errors import BadRequest, Misconfigured
from headrace.local.devices import devices_for
from headrace.local.findings import Finding
from headrace.local.install import engine as engine_install
from headrace.local.install import gpu_needs
from headrace.local.install.builds import (
    CPU_VERSION,
    PINNED,
    PINNED_CUDA,
    Build,
    build_of,
    is_supported,
    series,
    supported_range,
)
from headrace.workers.gpus import Survey, survey


def _to_stderr(line: str) -> None:
    print(line, file=sys.stderr)


def set_up(version: str | None = None, gpu: bool | None = None, tell: Callable[[str], None] = _to_stderr) -> Path:
    """Return the Python that has vLLM. What is not asked for stays as it is, or suits the machine."""
    if version and not is_supported(version):
        raise BadRequest(f"Headrace supports vLLM {supported_range()}, and not {version!r}.")
    if version and version == series(version):
        version += ".0"
    python = Path(sys.executable)
    if engine_install.engine_python() == python:
        _check_own(build_of(python), version, gpu)
    else:
        python = _install(version, gpu, tell)
    for problem in devices_for(python).problems():
        tell(problem)
    return python


def _check_own(build: Build | None, version: str | None, gpu: bool | None) -> None:
    if build and (version not in (None, build.version) or gpu not in (None, build.device != "CPU")):
        raise Misconfigured(f"{build} is installed beside Headrace, and is the one it uses. Change it with pip.")


def _install(version: str | None, gpu: bool | None, tell: Callable[[str], None]) -> Path:
    present, found = build_of(engine_install.own_python()), survey()
    had_gpu = bool(present and present.cuda)
    needs = _needs(found)
    unmet = [finding for finding in needs if not finding.ok]
    if gpu is None:
        # A working CPU engine is given up only for a GPU that will work, and a GPU engine never unasked.
        gpu = had_gpu or bool(found.gpus and not (present and unmet and not version))
        if found.gpus and not gpu:
            tell("\n".join(map(str, unmet)))
    if not gpu:
        if version not in (None, CPU_VERSION):
            raise BadRequest(f"Only vLLM {CPU_VERSION} can be installed for a CPU. For a GPU elsewhere, add --gpu.")
        return engine_install.install_build(CPU_VERSION, gpu=False)
    if present and had_gpu and is_supported(present.version):
        version = version or present.version
    version = version or PINNED
    if not engine_install.has_build(version, gpu=True):
        tell("\n".join(map(str, needs)))
        if unmet:
            raise Misconfigured(
                f"vLLM {version} cannot use a GPU here, so nothing was downloaded. Mend what failed above, "
                "or run `headrace setup --cpu` to do without."
            )
    return engine_install.install_build(version, gpu=True)


def _needs(found: Survey) -> list[Finding]:
    # With --gpu and none in sight, as when an image is built, there is no driver to check.
    driver = [gpu_needs.driver(found.driver, PINNED_CUDA)] if found.driver else []
    return [*driver, gpu_needs.glibc(), gpu_needs.compiler(), gpu_needs.flashinfer_plan()]
