"""What vLLM would do with a step's copies on CUDA, with pinned memory and without. No kernel runs."""

from contextlib import ExitStack
from unittest import mock

import torch
from vllm.platforms import current_platform
from vllm.utils import torch_utils
from vllm.v1.worker import utils

from tests.support.prefixes.driver import new_config
from tests.support.prefixes.refusals import reason_for

_BLOCKS, _WIDTH = 8, 16


class _OnCuda(torch.Tensor):
    device = torch.device("cuda")


def _goes_astray(copies, is_pinned):
    """Whether the kernel, which reads its table as flat memory, would be given a wrong address or size."""
    if not hasattr(utils, "_copy_runs_kernel"):
        return False
    cache = torch.zeros(_BLOCKS + 1, _WIDTH, dtype=torch.int64)[:_BLOCKS]
    empty = torch.empty
    with ExitStack() as stack:
        kernel = stack.enter_context(mock.patch.object(utils, "_copy_runs_kernel"))
        for owner, name, value in [
            (utils, "async_tensor_h2d", lambda data, device: torch_utils.async_tensor_h2d(data, "cpu")),
            (torch_utils, "PIN_MEMORY", is_pinned),
            (torch.Tensor, "is_pinned", lambda _: False),
            (torch, "empty", lambda *shape, pin_memory=False, **more: empty(*shape, **more)),
        ]:
            stack.enter_context(mock.patch.object(owner, name, value))
        utils.copy_kv_cache_blocks_inplace([cache.as_subclass(_OnCuda)], _BLOCKS, copies)
    table = kernel.__getitem__.return_value.call_args.args[0]
    addresses = [cache[block].data_ptr() for side in zip(*copies, strict=True) for block in side]
    return table.as_strided([table.numel()], [1]).tolist() != addresses + [_WIDTH] * len(copies)


def _case(is_pinned):
    config = new_config()
    with (
        mock.patch.object(current_platform, "device_type", "cuda"),
        mock.patch.object(current_platform, "is_pin_memory_available", lambda: is_pinned),
    ):
        reason = reason_for(config)
    return {"astray": [_goes_astray(copies, is_pinned) for copies in ([(1, 2)], [(1, 2), (3, 4)])], "reason": reason}


def by_pinning():
    return [_case(True), _case(False)]
