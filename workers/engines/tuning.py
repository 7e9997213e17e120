"""The settings that vLLM runs with, where the operator gives none."""

import json
import math
import os
import secrets
import sys
from collections.abc import Collection, Iterable
from importlib.metadata import distributions
from pathlib import Path

import psutil

from headrace.base.machine import within_cgroup
from headrace.base.settings import GIB, MIB, ModelSettings, Settings

_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}
# vLLM's environment variables, each with the setting of ours that it is taken from.
MEDIA_LIMITS = {
    "VLLM_MAX_IMAGE_PIXELS": "max_image_pixels",
    "VLLM_MAX_AUDIO_DECODE_DURATION_S": "max_audio_seconds",
    "VLLM_MAX_AUDIO_DECODE_BYTES": "max_audio_seconds",
    "VLLM_MAX_AUDIO_CLIP_FILESIZE_MB": "max_media_bytes",
    "VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB": "max_media_bytes",
}
# Each kind multiplies an engine's processes. Decode context parallelism reuses the tensor-parallel processes.
PARALLEL_SIZES = tuple(f"{kind}_parallel_size" for kind in ("tensor", "pipeline", "data", "prefill_context"))
# Two channels of float32 at 96 kHz.
_DECODED_BYTES_A_SECOND = 2 * 4 * 96_000


def set_environment(on_cpu: bool, prefix: Path = Path(sys.prefix)) -> None:
    defaults = {
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "VLLM_LOGGING_LEVEL": "WARNING",
        # vLLM would follow a redirect without checking the new host.
        "VLLM_MEDIA_URL_ALLOW_REDIRECTS": "0",
        # The worker has threads and connections, which a fork would copy.
        "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
        # An engine's processes are on one machine, and their ports have no password.
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    if on_cpu:
        # vLLM otherwise holds a core back, and runs the model in a third process.
        defaults |= {"VLLM_CPU_NUM_OF_RESERVED_CPU": "0", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
        # OpenMP's threads otherwise spin for 200 ms after each kernel, on the cores that feed them. 0 slows the model.
        defaults["KMP_BLOCKTIME"] = "1"
        allocator = prefix / "lib/libtcmalloc_minimal.so"
        if allocator.exists() and str(allocator) not in os.environ.get("LD_PRELOAD", ""):
            os.environ["LD_PRELOAD"] = f"{allocator}:{os.environ.get('LD_PRELOAD', '')}".rstrip(":")
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
    # Any owner could continue a stored response, and so read its prompt. vLLM also never frees stored responses.
    os.environ["VLLM_ENABLE_RESPONSES_API_STORE"] = "0"


def limit_media(settings: Settings) -> None:
    megabytes = math.ceil(settings.max_media_bytes / MIB)
    seconds = settings.max_audio_seconds
    values = (settings.max_image_pixels, seconds, seconds * _DECODED_BYTES_A_SECOND, megabytes, megabytes)
    for name, value in zip(MEDIA_LIMITS, values, strict=True):
        os.environ.setdefault(name, str(value))


def disable_dynamo() -> None:
    """vLLM compiles some helpers at first use, even in eager mode, and on a CPU that stalls or kills the engine."""
    os.environ.setdefault("TORCHDYNAMO_DISABLE", "1")


def set_before_imports(models: Iterable[ModelSettings]) -> bool:
    """For a process whose forks are to run these models. Returns whether it must restart to preload tcmalloc."""
    preloaded = os.environ.get("LD_PRELOAD")
    # Asking vLLM would import torch, which reads these variables.
    on_cpu = any(distributions(name="vllm-cpu")) or any("cpu" in each.version for each in distributions(name="vllm"))
    set_environment(on_cpu)
    if on_cpu and all(engine_options(model, on_cpu)["enforce_eager"] for model in models):
        disable_dynamo()
    return os.environ.get("LD_PRELOAD") != preloaded


def engine_options(model: ModelSettings, on_cpu: bool) -> dict[str, object]:
    """The options of vLLM's engine, which its `LLM` class takes too."""
    # With vLLM's own seed of 0, every worker would draw the same "random" samples.
    options: dict[str, object] = {"model": model.source, "seed": secrets.randbelow(2**31)}
    if on_cpu:
        options |= {
            "dtype": cpu_dtype(),
            # Compiling takes minutes and a C++ compiler, for a few percent.
            "enforce_eager": True,
            # The cache is shared in whole blocks, and the default of 128 wastes most of a short prefix.
            "block_size": 32,
            "kv_cache_memory_bytes": cpu_cache_bytes(free_memory()),
        }
    return options | model.vllm


def gpus_asked(model: ModelSettings) -> int:
    """The GPUs that the operator's own options take."""
    return math.prod(int(model.vllm_number(name, 1)) for name in PARALLEL_SIZES)


def serve_arguments(name: str, options: dict[str, object], media_hosts: Collection[str]) -> list[str]:
    """The `vllm serve` command line for these options."""
    serving = {
        "served_model_name": [name],
        "enable_prompt_tokens_details": True,
        "disable_log_stats": True,
        # This cache fills 4 GiB in each of two processes. A refused or abandoned row puts the two out of step, which
        # fails the next row with that image. The model's own work on an image is still shared.
        "mm_processor_cache_gb": 0,
        # An empty list would allow every host.
        "allowed_media_domains": list(media_hosts) or ["none.invalid"],
    }
    arguments = []
    for key, value in (serving | options).items():
        option, dot, field = key.partition(".")
        flag = option.replace("_", "-") + dot + field
        if field:
            # vLLM reads the value of an option's field, such as compilation_config.mode, as JSON or else as text.
            arguments += [f"--{flag}", value if isinstance(value, str) else json.dumps(value)]
        elif isinstance(value, bool):
            arguments.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            items = value if isinstance(value, list) else [value]
            arguments += [f"--{flag}", *(json.dumps(i) if isinstance(i, dict) else str(i) for i in items)]
    return arguments


def cpu_dtype() -> str:
    """Without the CPU instructions for it, bfloat16 is several times slower."""
    cpu_flags = set(Path("/proc/cpuinfo").read_text().split())
    return "bfloat16" if cpu_flags & _BFLOAT16_FLAGS else "float32"


def cpu_cache_bytes(free: int, taken: int = 0, wanted: int = 0) -> int:
    """An eighth of the free memory, or `wanted` if that is more, up to half of what the model leaves.

    A worker that has only some of the cores gets that share of the memory.
    """
    share = len(os.sched_getaffinity(0)) / (os.cpu_count() or 1)
    size = min(max(free * share / 8, wanted), (free - taken) * share / 2, 16 * GIB)
    return max(int(size), GIB // 2)


def free_memory() -> int:
    return within_cgroup(psutil.virtual_memory().available)
