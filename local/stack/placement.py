"""Gives each worker on this machine its GPUs, or its cores."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from headrace.base.errors import Misconfigured
from headrace.base.settings import ModelSettings

# CUDA itself needs the rest of a GPU that models share.
_SHAREABLE = 0.95
# Each kind multiplies an engine's processes. Decode context parallelism reuses the tensor-parallel processes.
_PARALLEL_KINDS = ("tensor", "pipeline", "data", "prefill_context")


@dataclass
class Placement:
    """Where one worker runs. Several models take turns there."""

    models: list[str]
    gpus: list[str] = field(default_factory=list)
    cores: list[int] = field(default_factory=list)

    def variables(self) -> dict[str, str]:
        if not self.gpus:
            return {}
        # The numbers are nvidia-smi's, unless the operator chose them. CUDA's own order puts the fastest first.
        order = {} if "CUDA_VISIBLE_DEVICES" in os.environ else {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        return {"CUDA_VISIBLE_DEVICES": ",".join(self.gpus), **order}


def place(
    models: Mapping[str, ModelSettings], workers: int | None, gpus: Sequence[str], cores: Sequence[int]
) -> list[Placement]:
    """Place `workers` workers for each model. By default, as many as the GPUs hold, or one on a CPU.

    Where the workers do not all fit, the models take turns on shared workers.
    """
    models = {name: model for name, model in models.items() if not model.base}
    local = {name: model for name, model in models.items() if model.engine == "vllm"}
    each = 1 if workers is None else workers
    remote = [Placement([name]) for name in models if name not in local for _ in range(each)]
    if not local or not each:
        return remote
    if not gpus:
        fits = len(local) * each <= len(cores)
        groups = [[name] for name in local] if fits else [list(local)]
        return remote + _on_cores(groups * each, cores)
    if workers is None:
        each = max(1, len(gpus) // sum(map(_gpus_needed, local.values())))
    return remote + (_side_by_side(list(local.items()) * each, gpus) or _in_turns(local, workers, gpus))


def _option(model: ModelSettings, name: str) -> float:
    return float(model.vllm_option(name) or 0)


def _gpus_needed(model: ModelSettings) -> int:
    return math.prod(int(_option(model, f"{kind}_parallel_size")) or 1 for kind in _PARALLEL_KINDS)


def _side_by_side(workers: list[tuple[str, ModelSettings]], gpus: Sequence[str]) -> list[Placement] | None:
    used = dict.fromkeys(gpus, 0.0)
    places = []
    for name, model in sorted(workers, key=lambda worker: -_gpus_needed(worker[1])):
        share, needed = _option(model, "gpu_memory_utilization") or 1, _gpus_needed(model)
        free = [gpu for gpu in sorted(used, key=used.__getitem__) if not used[gpu] or used[gpu] + share <= _SHAREABLE]
        if len(free) < needed:
            return None
        for gpu in free[:needed]:
            used[gpu] += share
        places.append(Placement([name], gpus=free[:needed]))
    return places


def _in_turns(models: Mapping[str, ModelSettings], workers: int | None, gpus: Sequence[str]) -> list[Placement]:
    """Each worker has the GPUs for its widest model. A model that fits no worker says so when it is loaded."""
    needs = {name: _gpus_needed(model) for name, model in models.items()}
    too_wide = [name for name in needs if needs[name] > len(gpus)]
    places: list[Placement] = []
    left = list(gpus)
    while len(places) != workers and min(needs.values()) <= len(left):
        fitting = [name for name in needs if needs[name] <= len(left)]
        width = max(needs[name] for name in fitting)
        places.append(Placement(fitting + too_wide, gpus=left[:width]))
        del left[:width]
    if len(places) < (workers or 1):
        name = min(needs, key=needs.__getitem__)
        raise Misconfigured(
            f"A worker for '{name}' needs {needs[name]} GPU(s), and {len(left)} of {len(gpus)} are left. Run fewer "
            "workers, or give each model a gpu_memory_utilization so that they can share."
        )
    return places


def _on_cores(workers: list[list[str]], cores: Sequence[int]) -> list[Placement]:
    # Engines that share a core wait on each other at every step.
    if len(workers) > len(cores):
        raise Misconfigured(f"{len(workers)} vLLM workers need a core each, and this machine has {len(cores)}.")
    edges = [len(cores) * n // len(workers) for n in range(len(workers) + 1)]
    return [Placement(models, cores=list(cores[edges[n] : edges[n + 1]])) for n, models in enumerate(workers)]
