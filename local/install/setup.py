"""`headrace setup`: chooses the vLLM for this machine, and checks what it needs before it is downloaded."""

import sys
from collections.abc import Callable
from pathlib import Path

from headrace.base.errors import BadRequest, Misconfigured
from headrace.local.devices import devices_for, findings_before_install
from headrace.local.install import engine as engine_install
from headrace.local.install.builds import CPU_VERSION, PINNED, Build, build_of, is_supported, series, supported_range
from headrace.workers.gpus import Survey, survey


def set_up(version: str | None, gpu: bool | None, tell: Callable[[str], None]) -> Path:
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
    if gpu and survey() == Survey([]):
        # As on a cluster's login node, where the lack of a GPU is no fault.
        tell("This machine has no GPU. On one that has, check the build with `headrace doctor --load MODEL`.")
    else:
        devices_for(python).tell_problems(tell)
    return python


def _check_own(build: Build | None, version: str | None, gpu: bool | None) -> None:
    if build and (version not in (None, build.version) or gpu not in (None, build.device != "CPU")):
        raise Misconfigured(f"{build} is installed beside Headrace, and is the one it uses. Change it with pip.")


def _install(version: str | None, gpu: bool | None, tell: Callable[[str], None]) -> Path:
    present, found = build_of(engine_install.own_python()), survey()
    had_gpu = bool(present and present.cuda)
    needs = findings_before_install(found)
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
