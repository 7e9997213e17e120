"""The folder by which `headrace run` finds its earlier job. It holds the checkpoint, and any private service's data."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from headrace.base.errors import Misconfigured
from headrace.cli.job_request import JobRequest
from headrace.client.checkpoints import Checkpoint
from headrace.client.inputs import file_version
from headrace.client.resuming import Limits
from headrace.local.stack.folders import locked

# Stored folders are named by the fields in these orders, which must never change. Any other field goes last.
_BATCH_ORDER = "priority endpoint skip_invalid_lines completion_window name"
_TABLE_ORDER = (
    "priority prompt system messages task query audio images params choices schema truncate chunk confidence scores "
    "name reuse output_column max_total_tokens completion_window limit read output"
)


def folder_name(request: JobRequest, output: Path | None, service: str) -> str:
    """The same command on the same input has the same name, whatever limits it may go on from."""
    source: object = request.input
    if request.path and request.path.is_dir():
        source = [(name, file_version(path)) for name, path in request.files() if path]
    elif request.path:
        source = file_version(request.path)
    names = set(request.fields)
    if request.limits:
        names -= set(Limits._fields)
    order = (_TABLE_ORDER if request.is_table else _BATCH_ORDER).split()
    fields = {name: request.fields[name] for name in [*order, *sorted(names)] if name in names}
    described = [source, output and str(output.resolve()), request.model, fields, service]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:24]


@contextmanager
def run_checkpoint(folder: Path) -> Iterator[Checkpoint]:
    """After the block, the folder is deleted unless it has a checkpoint, or another run's service is using it."""
    checkpoint = Checkpoint(folder / "job")
    stopped_marker = folder / "stopped"  # Release c24d957 kept this apart from the checkpoint.
    if stopped_marker.exists():
        checkpoint.state.stopped = checkpoint.state.job_id is not None
        checkpoint.save()
        stopped_marker.unlink()
    try:
        yield checkpoint
    finally:
        if folder.exists() and not checkpoint.path.exists():
            with suppress(Misconfigured), locked(folder):
                shutil.rmtree(folder, ignore_errors=True)
