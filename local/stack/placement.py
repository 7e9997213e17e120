"""Gives each worker on this machine its GPUs, or its cores."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from headrace.base.errors import Misconfigured
from headrace.base.settings import ModelSettings
from headrace.workers.engines.tuning import gpus_asked
from headrace.workers.gpus import Gpu

# CUDA itself needs the rest of a GPU that models share.
_SHAREABLE = 0.95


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
    models: Mapping[str, ModelSettings],
    workers: int | None,
    gpus: Sequence[Gpu],
    cores: Sequence[int],
    *,
    in_turns: bool = False,
) -> list[Placement]:
    """Place `workers` workers for each model. By default, as many as the GPUs hold, or one on a CPU.

    Where the workers do not all fit, or with `in_turns`, the models take turns on shared workers.
    """
    models = {name: model for name, model in models.items() if not model.base}
    local = {name: model for name, model in models.items() if model.engine == "vllm"}
    each = 1 if workers is None else workers
    remote = [Placement([name]) for name in models if name not in local for _ in range(each)]
    if not local or not each:
        return remote
    if not gpus:
        fits = len(local) * each <= len(cores) and not in_turns
        groups = [[name] for name in local] if fits else [list(local)]
        return remote + _on_cores(groups * each, cores)
    needs, ids = _needs_and_gpus(local, gpus)
    if workers is None:
        each = max(1, len(ids) // sum(needs.values()))
    side_by_side = None if in_turns else _side_by_side(list(local.items()) * each, needs, ids)
    return remote + (side_by_side or _in_turns(needs, workers, ids))


def _needs_and_gpus(models: Mapping[str, ModelSettings], gpus: Sequence[Gpu]) -> tuple[dict[str, int], list[str]]:
    """How many GPUs each model needs, and the GPUs that are large enough for some model, largest first."""
    if len(gpus) == 1:
        return {name: gpus_asked(model) for name, model in models.items()}, [gpus[0].id]
    # These are imported late, because the hub's library is slow to import.
    from headrace.workers.engines import sizing
    from headrace.workers.engines.footprint import Footprint

    needs: dict[str, int] = {}
    useful: set[Gpu] = set()
    for name, model in models.items():
        footprint = Footprint.of(model)
        needs[name] = sizing.gpus_needed(model, footprint, gpus)
        holding = [gpu for gpu in gpus if sizing.holds_its_part(gpu, model, footprint, needs[name])]
        # A model that too few GPUs can hold is placed all the same, and its worker says why it does not fit.
        useful.update(holding if len(holding) >= needs[name] else gpus)
    largest_first = sorted(gpus, key=lambda gpu: -(gpu.memory or 0))
    return needs, [gpu.id for gpu in largest_first if gpu in useful]


def _side_by_side(
    workers: list[tuple[str, ModelSettings]], needs: Mapping[str, int], gpus: Sequence[str]
) -> list[Placement] | None:
    used = dict.fromkeys(gpus, 0.0)
    places = []
    for name, model in sorted(workers, key=lambda worker: -needs[worker[0]]):
        share, needed = model.vllm_number("gpu_memory_utilization", 1), needs[name]
        free = [gpu for gpu in sorted(used, key=used.__getitem__) if not used[gpu] or used[gpu] + share <= _SHAREABLE]
        if len(free) < needed:
            return None
        for gpu in free[:needed]:
            used[gpu] += share
        places.append(Placement([name], gpus=free[:needed]))
    return places


def _in_turns(needs: Mapping[str, int], workers: int | None, gpus: Sequence[str]) -> list[Placement]:
    """Each worker has the GPUs for its widest model. A model that fits no worker says so when it is loaded."""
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
