"""Lends the start of one row's cache block to another, through vLLM's own copy-on-write.

No block is pinned. A donor is evicted like any cached block, and the pool says when that happens.
"""

from collections.abc import Hashable
from typing import Any

from headrace.workers.engines.vllm.shortcuts.prefixes.forecast import Outlook
from headrace.workers.engines.vllm.shortcuts.prefixes.rows import parent_of
from headrace.workers.engines.vllm.shortcuts.prefixes.sources import TOKEN_BYTES, Donors, nearest, pack

# The pool reuses a block with no hash first, and keeps one that has any. No lookup finds this one.
_PARTIAL = b"partial block\0\0\0\0"
# Some runners gather a step's copies in a temporary tensor, for which vLLM sets no memory aside.
_MOST_BYTES_GATHERED = 256 * 2**20


class Lender:
    def __init__(self, cache: Any, block_size: int) -> None:
        """`cache` is vLLM's KVCacheManager."""
        (manager,) = cache.coordinator.single_type_managers
        self._cache = cache
        self._pool = cache.block_pool
        self._blocks_of = manager.req_to_blocks
        self._watermark = cache.watermark_blocks
        self._size = block_size
        self._donors = Donors()
        self._counted: set[Hashable] = set()
        stride = max(tensor.block_stride for tensor in cache.kv_cache_config.kv_cache_tensors)
        self._copies_left = self._most_copies = max(1, _MOST_BYTES_GATHERED // stride)

    def outlook(self, request: Any) -> Outlook:
        children = self._donors.children
        index = (request.num_tokens - 1) // self._size
        while (parent := parent_of(request, index)) not in children and index:
            index -= 1
        rest = pack(request.all_token_ids[index * self._size :])
        siblings = children.get(parent)
        cached = nearest(siblings, rest[:-TOKEN_BYTES])[0] if siblings else 0
        return parent, rest, cached, 0 if parent in self._counted else self._idle_blocks(request, index)

    def _idle_blocks(self, request: Any, count: int) -> int:
        """How many of the request's first blocks no row holds, and no outlook of this step has counted."""
        idle = 0
        for name in reversed(request.block_hashes[:count]):
            if name in self._counted:
                break
            self._counted.add(name)
            found = self._pool.get_cached_block(name, [0])
            if found and found[0].ref_cnt:
                break
            idle += 1
        return idle

    def extend(self, request: Any, found: Any, hit: int, limit: int) -> tuple[Any, int]:
        """Lengthen vLLM's hit of whole blocks, to at most `limit` tokens."""
        siblings = self._donors.children.get(parent_of(request, hit // self._size))
        if not siblings or not self._copies_left:
            return found, hit
        own = request.all_token_ids[hit : min(limit, hit + self._size - 1)]
        shared, block_id = nearest(siblings, pack(own))
        if not shared:
            return found, hit
        blocks = [*found.blocks[0], self._pool.blocks[block_id]]
        if not self._has_room(request, blocks):
            return found, hit
        self._copies_left -= 1
        return self._cache.create_kv_cache_blocks((blocks,)), hit + shared

    def _has_room(self, request: Any, blocks: list[Any]) -> bool:
        """A donor takes up a block during the copy. A row that fits only without one must not wait for ever."""
        free: int = self._pool.get_num_free_blocks() - self._watermark
        needed: int = -(-request.num_tokens // self._size) + 1
        return needed <= free or needed - sum(block.ref_cnt > 0 for block in blocks) <= free

    def end_step(self, requests: list[Any]) -> None:
        """Steps run in order, so what this one writes of these requests' prompts is there for the next to copy."""
        self._copies_left = self._most_copies
        self._counted.clear()
        added = [block for request in requests for block in self._file(request)]
        # Holding and releasing a block that a row holds changes nothing, but asks to be told of its reuse.
        self._pool.touch(added)
        self._pool.unpin_blocks(added, self._reused)

    def _file(self, request: Any) -> list[Any]:
        size, known = self._size, self._donors.blocks
        end = request.num_prompt_tokens
        if request.num_computed_tokens < end:
            end = request.num_computed_tokens // size * size
        blocks = self._blocks_of[request.request_id]
        first = last = -(-end // size)
        while first and blocks[first - 1].block_id not in known:
            first -= 1
        text = pack(request.all_token_ids[first * size : end])
        width = size * TOKEN_BYTES
        added: list[Any] = blocks[first:last]
        for n, block in enumerate(added):
            self._donors.add(parent_of(request, first + n), text[n * width : (n + 1) * width], block.block_id)
        if added and added[-1].block_hash is None:
            added[-1].set_block_hash(_PARTIAL, end)
        return added

    def _reused(self, block: Any) -> None:
        self._donors.forget(block.block_id)
