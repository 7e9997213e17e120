"""Which of vLLM's requests take part, and what their blocks are filed under."""

from collections.abc import Hashable
from typing import Any

_KEY = "headrace_prefixes"
# A request takes part if its `extra_args` have this.
MARK = {_KEY: 1}


def takes_part(request: Any) -> bool:
    params = request.sampling_params
    if params is None or not params.extra_args or params.extra_args.get(_KEY) != MARK[_KEY]:
        return False
    # With media or embeddings, equal token ids do not mean equal input.
    if request.mm_features or request.prompt_embeds is not None:
        return False
    return not params.skip_reading_prefix_cache and params.prompt_logprobs is None


def parent_of(request: Any, index: int) -> Hashable:
    """Stands for all but its own tokens that decides what the request's block at `index` holds."""
    if index:
        parent: Hashable = request.block_hashes[index - 1]
        return parent
    adapter = request.lora_request
    return (request.cache_salt, adapter and (adapter.lora_name, adapter.lora_path))
