"""What `install` says to engines that it does not suit."""

import pkgutil
from contextlib import contextmanager
from operator import attrgetter
from unittest import mock

from headrace.workers.engines.protocol import Unsuitable
from headrace.workers.engines.vllm.shortcuts.prefixes.installing import install
from tests.support.prefixes.driver import new_config

_SETTINGS = {
    "model_config.runner_type": "pooling",
    "model_config.is_encoder_decoder": True,
    "model_config.is_hybrid": True,
    "model_config.use_mla": True,
    "cache_config.enable_prefix_caching": False,
    "cache_config.cache_dtype": "int8_per_token_head",
    "kv_transfer_config": "a connector",
    "aux_output_config.enabled": True,
    "speculative_config": "drafts",
    "parallel_config.pipeline_parallel_size": 2,
    "parallel_config.decode_context_parallel_size": 2,
    "parallel_config.worker_cls": "a.plugins.Worker",
    "scheduler_config.scheduler_cls": "an.operators.Scheduler",
}
_HOOKS = {
    "_get_local_prefix_cache_hit": ("vllm.v1.core.sched.scheduler:Scheduler", lambda self, renamed: None),
    "unpin_blocks": ("vllm.v1.core.block_pool:BlockPool", None),
}


@contextmanager
def _setting(config, path, value):
    *parents, name = path.split(".")
    owner = attrgetter(".".join(parents))(config) if parents else config
    if isinstance(getattr(type(owner), name, None), property):
        owner = type(owner)
    with mock.patch.object(owner, name, value, create=True):
        yield


def reason_for(config, **how):
    before = config.scheduler_config.scheduler_cls
    try:
        install(config, **how)
    except Unsuitable as reason:
        assert config.scheduler_config.scheduler_cls == before
        return str(reason)
    return None


def refusals():
    reasons = {"nothing": reason_for(new_config())}
    for path, value in _SETTINGS.items():
        config = new_config()
        with _setting(config, path, value):
            reasons[path.rpartition(".")[2]] = reason_for(config)
    config = new_config()
    with _setting(config, "model_config.hf_text_config.sliding_window", 512):
        reasons["own retention"] = reason_for(config, keeps_retention=True)
        reasons["sliding_window"] = reason_for(config)
    for name, (owner, replacement) in _HOOKS.items():
        with mock.patch.object(pkgutil.resolve_name(owner), name, replacement):
            reasons[name] = reason_for(new_config())
    return reasons
