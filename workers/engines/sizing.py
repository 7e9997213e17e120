"""Picks the vLLM options with which a model fits the memory, and refuses a model that cannot fit.

Estimates only ever pick options. A refusal rests on the measured weights alone, against all of the memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import psutil

from headrace.base.errors import Misconfigured
from headrace.base.machine import within_cgroup
from headrace.base.settings import GIB, ModelSettings
from headrace.workers.engines import tuning
from headrace.workers.engines.footprint import Footprint, Shape, shape_of
from headrace.workers.gpus import Gpu, survey

# The share of a GPU that vLLM takes. From 0.36 it takes more, where it can measure what it needs.
_USUAL_SHARE = 0.92
# An allowance for all that is neither weights nor cache: activations, CUDA graphs, and on a CPU the processes.
_WORKING_BYTES = 2 * GIB
# A model gets more GPUs, or a narrower number type, where the cache would not hold one row of this length.
_LEAST_CONTEXT = 8192
# Other sizes would need the model's hidden layers and vocabulary to divide too.
_TENSOR_PARALLEL_SIZES = (1, 2, 4, 8, 16)
_LEAST_BATCH = 8
# With one of these options, the user has said where the weights go.
_PLACING = {"cpu_offload_gb", "offload_group_size", "nnodes", "distributed_executor_backend", "device_ids", "config"}
# With one of these options, vLLM may load less than the checkpoint holds.
_SHRINKING = {
    "quantization",
    "quantization_config",
    "load_format",
    "hf_overrides",
    "hf_config_path",
    "language_model_only",
    "limit_mm_per_prompt",
}


@dataclass
class Fit:
    """`options` has none that the user gave. `phrases` says each pick in words, under its subject."""

    options: dict[str, object] = field(default_factory=dict)
    phrases: dict[str, str] = field(default_factory=dict)

    def pick(self, option: str, value: object, subject: str, phrase: str) -> None:
        self.options[option] = value
        self.phrases[subject] = phrase


def fit(model: ModelSettings, on_cpu: bool) -> Fit:
    """What the model needs on this process's devices. Raises Misconfigured if its weights cannot fit them."""
    footprint = Footprint.of(model)
    if not on_cpu:
        return fit_gpus(model, footprint, survey().gpus) if footprint else Fit()
    needed = _suit_cpu_kernels(model, footprint.shape if footprint else shape_of(model))
    if footprint is None:
        return needed
    model = model.model_copy(update={"vllm": model.vllm | needed.options})
    total = within_cgroup(psutil.virtual_memory().total) + psutil.swap_memory().total
    found = fit_cpu(model, footprint, tuning.free_memory(), total)
    return Fit(needed.options | found.options, needed.phrases | found.phrases)


def _suit_cpu_kernels(model: ModelSettings, shape: Shape) -> Fit:
    """Without these, vLLM 0.32 loads a hybrid on a CPU, and then dies on a row."""
    found = Fit()
    if shape.linear_num_value_heads and "dtype" not in model.vllm:
        found.pick("dtype", "bfloat16", "number type", "bfloat16, the only one for its linear attention on a CPU")
    if (shape.mamba_n_heads or shape.mamba_num_heads) and "enable_prefix_caching" not in model.vllm:
        found.pick("enable_prefix_caching", False, "prefix caching", "off, which its Mamba layers need on a CPU")
    return found


def describe_context(tokens: int, asked: int) -> str:
    """vLLM fits the context itself, once it has measured the cache."""
    cut = f", cut from {asked:,} to fit the cache" if tokens < asked else ""
    return f"{tokens:,} tokens{cut}"


def fit_cpu(model: ModelSettings, footprint: Footprint, free: int, total: int) -> Fit:
    found = Fit()
    dtype = model.vllm_option("dtype") or tuning.cpu_dtype()
    if dtype == "float32" and "dtype" not in model.vllm and _needs(model, footprint, 4, 1) > free:
        dtype = "bfloat16"
        wide = _gib(footprint.weights.size(4))
        found.pick("dtype", dtype, "number type", f"bfloat16, slow on this CPU, as {wide} of float32 would not fit")
    width = _bytes_per_float(dtype)
    weights = _weight_bytes(model, footprint, width)
    if weights > total and _is_certain(model):
        remedies = ["a smaller model", "a machine with more memory"]
        raise _refusal(model, weights, f"this machine has {_gib(total)}", remedies, width)
    found.phrases["weights"] = f"{_gib(weights)} as {dtype}, on the CPU"
    if "kv_cache_memory_bytes" not in model.vllm:
        # vLLM keeps a block back, and rounds a row up to whole blocks.
        longest_row = int(1.05 * footprint.shape.cache_bytes(_context(model, footprint), width))
        cache = tuning.cpu_cache_bytes(free, taken=weights + _WORKING_BYTES, wanted=longest_row)
        found.pick("kv_cache_memory_bytes", cache, "cache", f"up to {_gib(cache)}")
    return found


def fit_gpus(model: ModelSettings, footprint: Footprint, gpus: Sequence[Gpu]) -> Fit:
    found, memory = Fit(), _largest(gpus)
    count = gpus_needed(model, footprint, gpus)
    if memory is None or count > len(gpus) or _has_any(model, _PLACING):
        return found
    width = _bytes_per_float(model.vllm_option("dtype"))
    weights = _weight_bytes(model, footprint, width)
    allowed = int(count * memory * model.vllm_number("gpu_memory_utilization", 1))
    if weights > allowed and _is_certain(model):
        room = f"vLLM may use {_gib(allowed)} on {_count_gpus(count)} ({max(gpus, key=_memory_of).name})"
        raise _refusal(model, weights, room, _gpu_remedies(model, footprint, gpus, count), width)
    about = "" if _is_certain(model) else "about "
    found.phrases["weights"] = f"{about}{_gib(weights)}, on {_count_gpus(count)} of {_gib(memory)}"
    if count > tuning.gpus_asked(model):
        phrase = f"{count} GPUs, since the weights and a cache need more than {count // 2}"
        found.pick("tensor_parallel_size", count, "tensor parallelism", phrase)

    # vLLM will not start a hybrid whose batch outnumbers the cache's blocks. A running row takes several of them.
    shards = int(model.vllm_number("tensor_parallel_size", count))
    state = footprint.shape.state_bytes(width, shards)
    if state and "max_num_seqs" not in model.vllm:
        cache = _usable(model, memory) - weights // count - _WORKING_BYTES
        if isinstance(given := model.vllm_option("kv_cache_memory_bytes"), int):
            cache = given
        rows = max(cache // state, _LEAST_BATCH)
        if rows < _usual_batch(gpus[0]):
            found.pick("max_num_seqs", rows, "batch", f"{rows:,} rows, as many as the cache has Mamba states for")
    return found


def gpus_needed(model: ModelSettings, footprint: Footprint | None, gpus: Sequence[Gpu]) -> int:
    """The fewest GPUs that hold the weights and a cache. Where none do, the most that the model splits over."""
    memory = _largest(gpus)
    if footprint is None or memory is None or _has_any(model, {*tuning.PARALLEL_SIZES, *_PLACING}):
        return tuning.gpus_asked(model)
    width = _bytes_per_float(model.vllm_option("dtype"))
    sizes = [size for size in _TENSOR_PARALLEL_SIZES if size <= len(gpus) and footprint.shape.splits_over(size)]
    fitting = [size for size in sizes if _needs(model, footprint, width, size) <= _usable(model, memory)]
    return min(fitting, default=max(sizes))


def holds_its_part(gpu: Gpu, model: ModelSettings, footprint: Footprint | None, count: int) -> bool:
    """Whether this GPU could be one of the model's `count`."""
    if footprint is None or gpu.memory is None or _has_any(model, _PLACING):
        return True
    return _weight_bytes(model, footprint, _bytes_per_float(model.vllm_option("dtype"))) <= count * gpu.memory


def _needs(model: ModelSettings, footprint: Footprint, width: int, devices: int) -> int:
    """The least memory that each device needs for the model to be of use."""
    context = _context(model, footprint)
    if model.vllm_option("max_model_len") != context:
        context = min(context, _LEAST_CONTEXT)
    cache = footprint.shape.cache_bytes(context, width, devices)
    return _weight_bytes(model, footprint, width) // devices + cache + _WORKING_BYTES


def _context(model: ModelSettings, footprint: Footprint) -> int:
    given = model.vllm_option("max_model_len")
    if isinstance(given, int) and given > 0:
        return given
    return footprint.shape.max_position_embeddings or _LEAST_CONTEXT


def _weight_bytes(model: ModelSettings, footprint: Footprint, width: int) -> int:
    method = model.vllm_option("quantization")
    if method and not footprint.weights.is_quantised:
        # vLLM quantises the weights as it loads them, to 8 bits or to 4.
        return footprint.weights.size(1 if "8" in str(method) else 0.5)
    return footprint.weights.size(width)


def _bytes_per_float(dtype: object) -> int:
    """vLLM's `auto` narrows a float32 checkpoint to 16 bits."""
    return 4 if dtype in ("float", "float32") else 2


def _is_certain(model: ModelSettings) -> bool:
    return not _has_any(model, _PLACING | _SHRINKING)


def _has_any(model: ModelSettings, options: set[str]) -> bool:
    return any(name.partition(".")[0] in options for name in model.vllm)


def _memory_of(gpu: Gpu) -> int:
    return gpu.memory or 0


def _largest(gpus: Sequence[Gpu]) -> int | None:
    """CUDA's order of unlike cards is not known here, so the largest card stands for all."""
    return max(map(_memory_of, gpus)) if gpus and all(map(_memory_of, gpus)) else None


def _usable(model: ModelSettings, memory: int) -> int:
    return int(memory * model.vllm_number("gpu_memory_utilization", _USUAL_SHARE))


def _usual_batch(gpu: Gpu) -> int:
    """The `max_num_seqs` that vLLM's `LLM` class takes on this card."""
    return 1024 if _memory_of(gpu) >= 70 * GIB and "A100" not in gpu.name else 256


def _gpu_remedies(model: ModelSettings, footprint: Footprint, gpus: Sequence[Gpu], count: int) -> list[str]:
    remedies = []
    if "gpu_memory_utilization" in model.vllm:
        remedies.append("a higher gpu_memory_utilization")
    if count < len(gpus):
        kind = "tensor" if footprint.shape.splits_over(len(gpus)) else "pipeline"
        remedies.append(f"all {len(gpus)} GPUs, with --vllm {kind}_parallel_size={len(gpus)}")
    weights = footprint.weights
    if not weights.is_quantised:
        remedies.append(f"--vllm quantization=fp8 (about {_gib(weights.size(1))})")
        remedies.append(f"a 4-bit checkpoint, such as AWQ or GPTQ (over {_gib(weights.size(0.5))})")
    return [*remedies, "more GPUs", "a smaller model", "--vllm cpu_offload_gb=N, which is slow"]


def _refusal(model: ModelSettings, weights: int, room: str, remedies: list[str], width: int) -> Misconfigured:
    if width > 2:
        remedies = ["--vllm dtype=bfloat16, which halves the weights", *remedies]
    return Misconfigured(
        f"{model.source} does not fit: its weights take {_gib(weights)}, and {room}. Try: {'; '.join(remedies)}."
    )


def _count_gpus(count: int) -> str:
    return "1 GPU" if count == 1 else f"{count} GPUs"


def _gib(size: int) -> str:
    return f"{size / GIB:,.1f} GiB" if size >= GIB else f"{size / GIB:.2f} GiB"
