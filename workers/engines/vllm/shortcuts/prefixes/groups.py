"""Keeps the prefix sources of KV cache groups.

A model with sliding windows has several groups of layers, and a row has a block in each group for every position.
No block is pinned. A source is evicted like any cached block, and the pool says when that happens.
"""

from collections.abc import Hashable

from headrace.workers.engines.vllm.compat import KVCacheBlock, KVCacheManager, Request
from headrace.workers.engines.vllm.shortcuts.prefixes.sources import TOKEN_BYTES, BlockIds, PrefixSources, nearest, pack

# The pool reuses blocks with no hash first. This hash keeps a partial block cached, and matches no lookup.
_PARTIAL = b"partial block\0\0\0\0"


def parent_of(request: Request, hashes: int) -> Hashable:
    """A key for everything that decides what a block holds, but its own tokens. This many hashes come before it."""
    if hashes:
        parent: Hashable = request.block_hashes[hashes - 1]
        return parent
    adapter = request.lora_request
    return (request.cache_salt, adapter and (adapter.lora_name, adapter.lora_path))


class Groups:
    """All the groups that have one block size. A source is a block from each, and ends when any of those is reused."""

    def __init__(self, cache: KVCacheManager, block_size: int) -> None:
        managers = cache.coordinator.single_type_managers
        self._managers = [manager for manager in managers if manager.block_size == block_size]
        self._pool = cache.block_pool
        self._hashes_per_block: int = block_size // self._pool.hash_block_size
        self._has_small_blocks = any(manager.block_size > block_size for manager in managers)
        self.ids: list[int] = [manager.kv_cache_group_id for manager in self._managers]
        self.block_size = block_size
        self.sources = PrefixSources()

    def parent(self, request: Request, index: int) -> Hashable:
        return parent_of(request, index * self._hashes_per_block)

    def match(self, request: Request, start: int, limit: int) -> tuple[int, list[BlockIds]]:
        """How far sources hold the request's tokens from `start`, which begins a block, and those sources."""
        size, end = self.block_size, start
        found: list[BlockIds] = []
        while end < limit and (siblings := self.sources.children.get(self.parent(request, end // size))):
            shared, source = nearest(siblings, pack(request.all_token_ids[end : min(limit, end + size)]))
            found.append(source)
            end += shared
            if shared < size:
                break
        return end, found

    def index(self, request: Request) -> list[KVCacheBlock]:
        """Add the prompt blocks that the request has written as sources, and return those blocks."""
        size = self.block_size
        end = request.num_prompt_tokens
        if request.num_computed_tokens < end:
            end = request.num_computed_tokens // size * size
        tables = [manager.req_to_blocks[request.request_id] for manager in self._managers]
        first = last = -(-end // size)
        while first and self._are_new(tables, first - 1):
            first -= 1
        if first == last:
            return []
        text = pack(request.all_token_ids[first * size : end])
        width = size * TOKEN_BYTES
        for n, index in enumerate(range(first, last)):
            source = tuple([table[index].block_id for table in tables])
            self.sources.add(self.parent(request, index), text[n * width : (n + 1) * width], source)
        self._keep_cached(request, end, [table[last - 1] for table in tables])
        return [block for table in tables for block in table[first:last]]

    def _are_new(self, tables: list[list[KVCacheBlock]], index: int) -> bool:
        """A block that has left its window is replaced by the null block."""
        for table in tables:
            block = table[index]
            if block.is_null or block.block_id in self.sources.blocks:
                return False
        return True

    def _keep_cached(self, request: Request, end: int, last_blocks: list[KVCacheBlock]) -> None:
        if self._has_small_blocks:
            # vLLM hashes a small block only once the large block around it is full, and never if a row borrowed it.
            for manager in self._managers:
                manager.cache_blocks(request, end, replay_boundaries=())
        for block in last_blocks:
            if block.block_hash is None:
                block.set_block_hash(_PARTIAL, end)

    def reused(self, block: KVCacheBlock) -> None:
        self.sources.forget(block.block_id)
