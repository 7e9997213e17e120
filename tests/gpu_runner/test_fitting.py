"""Real vLLM, on a model whose whole context does not fit its cache."""

from headrace.base.settings import MIB, vllm_name
from headrace.local.install.vllm_options import options_in, refuse_unknown
from tests.support.gpu_vllm import folder_of
from tests.support.real import SMOL, run_on


def test_the_context_is_cut_to_the_cache_and_no_real_option_is_refused(version):
    seen = run_on(version, "-m", "tests.support.fitted_start", SMOL, 6 * MIB)
    context, profile = seen["info"]["context"], seen["info"]["profile"]
    assert 64 <= context <= 256 and seen["statuses"] == [200, 400]
    assert profile["context"] == f"{context} tokens, cut from 8,192 to fit the cache"
    assert profile["weights"].endswith("on the CPU")

    package = folder_of(version) / "vllm"
    names = [vllm_name(flag) for flag in seen["flags"] if flag.startswith("--") and flag != "--help"]
    refuse_unknown(names, options_in(package), "vLLM's own parser")
    # A worker reads the true limit of a hybrid's batch from these words.
    assert "exceeds available Mamba cache " in (package / "config/compilation.py").read_text()
