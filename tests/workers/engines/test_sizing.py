"""What a model is given by its name alone, on cards and machines that are only described."""

import json
import os
import subprocess
import sys

import pytest

from headrace.base.errors import Misconfigured
from headrace.base.settings import GIB, MIB, ModelSettings
from headrace.local.stack.placement import place
from headrace.storage.hub.weights import Weights, measure
from headrace.workers.engines import sizing, tuning
from headrace.workers.engines.footprint import Footprint
from headrace.workers.gpus import Gpu
from tests.support.checkpoints import checkpoint, dense, header
from tests.support.cluster import outside_env
from tests.support.fake_gpus import GB10, H100, nvidia_smi
from tests.support.real import SMOL

SMALL = dense(36, 16, 4, context=65_536), 3.075e9
MEDIUM = dense(32, 32, 8), 8.03e9
LARGE = dense(80, 64, 8), 70.6e9
GATED_DELTA = {
    "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 8,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "mamba_ssm_dtype": "float32",
}
HYBRID = {"text_config": dense(32, 16, 4) | GATED_DELTA}, 9e9


def cards(*sizes):
    return [Gpu(str(n), f"GPU-{n}", "a card", size * GIB) for n, size in enumerate(sizes)]


@pytest.fixture
def model(tmp_path):
    def make(described, stored="BF16", **options):
        return ModelSettings(source=checkpoint(tmp_path / "model", *described, stored), vllm=options)

    return make


def on_gpus(model, *sizes):
    return sizing.fit_gpus(model, Footprint.of(model), cards(*sizes))


@pytest.mark.parametrize(
    ("described", "sizes", "options", "picked"),
    [
        (MEDIUM, [24, 24], {}, None),
        (MEDIUM, [16, 16], {}, 2),  # The weights alone would fit one card.
        (MEDIUM, [24, 24], {"max_model_len": 131_072}, 2),
        (MEDIUM, [24, 24], {"max_model_len": "32k"}, None),
        (MEDIUM, [24, 24], {"gpu_memory_utilization": 0.5}, 2),
        (MEDIUM, [24, 24], {"dtype": "float32"}, 2),
        (LARGE, [80] * 8, {}, 2),
        (LARGE, [48] * 7, {}, 4),
        (LARGE, [48] * 4, {"quantization": "fp8"}, 2),
        (LARGE, [80] * 4, {"tensor-parallel-size": 4}, None),
        (LARGE, [80] * 4, {"pipeline_parallel_size": 2}, None),
        (LARGE, [80] * 4, {"cpu_offload_gb": 70}, None),
    ],
)
def test_a_model_gets_the_fewest_gpus_that_hold_it(model, described, sizes, options, picked):
    found = on_gpus(model(described, **options), *sizes)
    assert found.options.get("tensor_parallel_size") == picked
    assert ("tensor parallelism" in found.phrases) == bool(picked)


def test_a_refusal_has_the_sizes_and_what_to_try(model):
    with pytest.raises(Misconfigured) as refused:
        on_gpus(model(LARGE), 24)
    assert "its weights take 131.5 GiB, and vLLM may use 24.0 GiB on 1 GPU (a card)" in refused.value.message
    assert "--vllm quantization=fp8 (about 65.8 GiB); a 4-bit checkpoint" in refused.value.message
    with pytest.raises(Misconfigured, match="all 2 GPUs, with --vllm tensor_parallel_size=2"):
        on_gpus(model(LARGE, tensor_parallel_size=1), 80, 80)
    # Ten key-value heads do not split four ways.
    with pytest.raises(Misconfigured, match=r"on 2 GPUs .* all 4 GPUs, with --vllm pipeline_parallel_size=4"):
        on_gpus(model((dense(40, 40, 10), 14e9)), 12, 12, 12, 12)


@pytest.mark.parametrize(
    "options",
    [
        {"quantization": "bitsandbytes"},
        {"cpu_offload_gb": 120},
        {"load_format": "dummy"},
        {"hf_overrides.num_hidden_layers": 2},
        {"tensor_parallel_size": 16, "distributed_executor_backend": "ray"},
    ],
)
def test_options_that_may_make_a_model_fit_are_left_to_vllm(model, options):
    assert on_gpus(model(LARGE, **options), 24).options == {}


def test_weights_count_as_the_engine_will_hold_them(model):
    assert on_gpus(model(MEDIUM, stored="F32"), 24).phrases["weights"] == "15.0 GiB, on 1 GPU of 24.0 GiB"
    packed = model((LARGE[0], 32e9 / 8), stored="I32", quantization="awq")
    assert on_gpus(packed, 24).phrases["weights"] == "about 14.9 GiB, on 1 GPU of 24.0 GiB"


def test_only_the_files_and_tensors_that_vllm_loads_count(tmp_path):
    files = {"model-1.safetensors": "a", "model-2.safetensors": "b", "model-3.safetensors": "mtp.fc.weight"}
    (tmp_path / "original").mkdir()
    copies = dict.fromkeys(["consolidated.safetensors", "original/model.safetensors"], "copy")
    for file, tensor in (files | copies).items():
        (tmp_path / file).write_bytes(header({tensor: ("BF16", 100)}))
    assert measure(str(tmp_path), None) is None
    index = {"weight_map": {tensor: file for file, tensor in files.items()}, "metadata": {"total_size": 10**12}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert measure(str(tmp_path), None) == Weights(200)
    (tmp_path / "model-2.safetensors").write_bytes(b"damaged")
    assert sizing.fit(ModelSettings(source=str(tmp_path)), on_cpu=True) == sizing.Fit()


def test_a_lone_worker_goes_by_the_gpus_that_it_sees(model, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(nvidia_smi(tmp_path / "bin", H100, H100, H100, GB10)))

    def fit(visible):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        return sizing.fit(model(LARGE), on_cpu=False)

    assert fit("0,1,2").options == {"tensor_parallel_size": 2}
    assert fit("3") == fit("MIG-7") == fit("") == sizing.Fit()
    with pytest.raises(Misconfigured, match=r"79\.6 GiB on 1 GPU \(NVIDIA H100"):
        fit("1")


def test_up_gives_each_worker_the_gpus_that_it_will_pick(model):
    def placed(described, *sizes):
        return ["".join(spot.gpus) for spot in place({"m": model(described)}, None, cards(*sizes), [0])]

    assert placed(LARGE, *[80] * 5) == ["01", "23"]
    assert placed(MEDIUM, 8, 24, 80) == ["2", "1"]
    assert placed(LARGE, 24, 24) == ["01"]


def test_a_hybrids_batch_is_what_its_cache_has_states_for(model):
    found = on_gpus(model(HYBRID), 24)
    # Each of 24 layers has a state of 2 MiB, and 3.3 GiB are left for the cache.
    assert Footprint.of(model(HYBRID)).shape.state_bytes(2) == 48 * MIB
    assert (found.options, found.phrases["batch"][:7]) == ({"max_num_seqs": 70}, "70 rows")
    assert on_gpus(model(HYBRID, kv_cache_memory_bytes=GIB), 80).options == {"max_num_seqs": 21}
    assert on_gpus(model(HYBRID), 48).options == on_gpus(model(HYBRID, max_num_seqs=500), 24).options == {}


@pytest.mark.parametrize(
    ("config", "size"),
    [
        (SMALL[0], 4.5 * GIB),  # vLLM's own figure for SmolLM3-3B.
        (dense(2, 16, 4) | {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 512}, 129 * MIB),
        (dense(2, 16, 16) | {"kv_lora_rank": 448, "qk_rope_head_dim": 64}, 128 * MIB),
        (dense(2, 16, 4) | {"num_attention_heads": [16, 8]}, 0),
    ],
)
def test_the_cache_that_a_row_takes(model, config, size):
    assert Footprint.of(model((config, 1))).shape.cache_bytes(65_536, 2) == size


def test_a_cpu_keeps_float32_and_the_whole_context_while_they_fit(model, monkeypatch):
    monkeypatch.setattr(tuning, "cpu_dtype", lambda: "float32")
    monkeypatch.setattr(os, "cpu_count", lambda: len(os.sched_getaffinity(0)))

    def picks(memory, **options):
        settings = model(SMALL, **options)
        found = sizing.fit_cpu(settings, Footprint.of(settings), memory * GIB, memory * GIB)
        return found.options.get("dtype"), found.phrases.get("cache")

    assert picks(40) == (None, "up to 9.4 GiB")  # The whole context takes 9 GiB.
    assert picks(23) == (None, "up to 4.8 GiB")
    assert picks(12) == ("bfloat16", "up to 2.1 GiB")
    assert picks(14, dtype="float32", kv_cache_memory_bytes=GIB) == (None, None)
    with pytest.raises(Misconfigured, match=r"take 11\.5 GiB, and this machine has 8\.0 GiB\. Try: --vllm dtype=bf"):
        picks(8, dtype="float32")
    with pytest.raises(Misconfigured, match=r"take 5\.7 GiB, and this machine has 4\.0 GiB"):
        picks(4)


@pytest.mark.parametrize(("source", "size"), [(SMOL, "0.25 GiB"), ("HuggingFaceTB/SmolLM3-3B", "5.7 GiB")])
def test_a_model_on_the_hub_is_refused_with_none_of_its_weights_downloaded(tmp_path, source, size):
    tiny_card = nvidia_smi(tmp_path / "bin", H100 | {"memory.total": "128 MiB"})
    env = outside_env() | {"PATH": str(tiny_card), "HF_HUB_CACHE": str(tmp_path / "hub")}
    code = f"from {sizing.__name__} import *; fit(ModelSettings(source={source!r}), on_cpu=False)"
    done = subprocess.run([sys.executable, "-P", "-c", code], env=env, capture_output=True, text=True)
    assert f"{source} does not fit: its weights take {size}" in done.stderr
    assert {path.suffix for path in (tmp_path / "hub").glob("*/snapshots/*/*")} == {".json"}
