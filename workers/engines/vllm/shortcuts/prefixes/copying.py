"""Starts a row from a copy of another row's cache block, through vLLM's own copy-on-write.

No block is pinned. A source is evicted like any cached block, and the pool says when that happens.
"""

from collections.abc import Hashable

from headrace.workers.engines.vllm.compat import KVCacheBlock, KVCacheBlocks, KVCacheManager, Request
from headrace.workers.engines.vllm.shortcuts.prefixes import MARK, MARK_KEY
from headrace.workers.engines.vllm.shortcuts.prefixes.forecast import Lookup
from headrace.workers.engines.vllm.shortcuts.prefixes.sources import TOKEN_BYTES, PrefixSources, nearest, pack

# The pool reuses blocks with no hash first. This hash keeps a partial block cached, and matches no lookup.
_PARTIAL = b"partial block\0\0\0\0"
# Some runners gather a step's copies in a temporary tensor, for which vLLM sets no memory aside.
_MOST_BYTES_GATHERED = 256 * 2**20


def takes_part(request: Request) -> bool:
    params = request.sampling_params
    if params is None or not params.extra_args or params.extra_args.get(MARK_KEY) != MARK[MARK_KEY]:
        return False
    # With media or embeddings, equal token ids do not mean equal input.
    if request.mm_features or request.prompt_embeds is not None:
        return False
    return not params.skip_reading_prefix_cache and params.prompt_logprobs is None


def parent_of(request: Request, index: int) -> Hashable:
    """A key for everything that decides what the request's block at `index` holds, but the block's own tokens."""
    if index:
        parent: Hashable = request.block_hashes[index - 1]
        return parent
    adapter = request.lora_request
    return (request.cache_salt, adapter and (adapter.lora_name, adapter.lora_path))


class BlockCopier:
    def __init__(self, cache: KVCacheManager, block_size: int) -> None:
        (manager,) = cache.coordinator.single_type_managers
        self._cache = cache
        self._pool = cache.block_pool
        self._blocks_of = manager.req_to_blocks
        self._watermark = cache.watermark_blocks
        self._size = block_size
        self._sources = PrefixSources()
        self._counted: set[Hashable] = set()
        stride = max(tensor.block_stride for tensor in cache.kv_cache_config.kv_cache_tensors)
        self._copies_left = self._most_copies = max(1, _MOST_BYTES_GATHERED // stride)

    def look_up(self, request: Request) -> Lookup:
        children = self._sources.children
        index = (request.num_tokens - 1) // self._size
        while (parent := parent_of(request, index)) not in children and index:
            index -= 1
        rest = pack(request.all_token_ids[index * self._size :])
        siblings = children.get(parent)
        copyable = nearest(siblings, rest[:-TOKEN_BYTES])[0] if siblings else 0
        idle = 0 if parent in self._counted else self._idle_blocks(request, index)
        return Lookup(parent, rest, copyable, idle)

    def _idle_blocks(self, request: Request, count: int) -> int:
        """How many of the request's first blocks no row holds, and no lookup of this step has counted."""
        idle = 0
        for block_hash in reversed(request.block_hashes[:count]):
            if block_hash in self._counted:
                break
            self._counted.add(block_hash)
            found = self._pool.get_cached_block(block_hash, [0])
            if found and found[0].ref_cnt:
                break
            idle += 1
        return idle

    def extend_hit(self, request: Request, found: KVCacheBlocks, hit: int, limit: int) -> tuple[KVCacheBlocks, int]:
        """Lengthen vLLM's hit of whole blocks, to at most `limit` tokens."""
        siblings = self._sources.children.get(parent_of(request, hit // self._size))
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

    def _has_room(self, request: Request, blocks: list[KVCacheBlock]) -> bool:
        """A source takes up a block during the copy. A row that fits only without a source must not wait for ever."""
        free: int = self._pool.get_num_free_blocks() - self._watermark
        needed: int = -(-request.num_tokens // self._size) + 1
        return needed <= free or needed - sum(block.ref_cnt > 0 for block in blocks) <= free

    def end_step(self, requests: list[Request]) -> None:
        """Index the prompt blocks that this step writes. Steps run in order, so the next step can copy them."""
        self._copies_left = self._most_copies
        self._counted.clear()
        added = [block for request in requests for block in self._index(request)]
        # Pinning and unpinning a block that a row holds changes nothing, but registers a callback for its reuse.
        self._pool.touch(added)
        self._pool.unpin_blocks(added, self._reused)

    def _index(self, request: Request) -> list[KVCacheBlock]:
        size, known = self._size, self._sources.blocks
        end = request.num_prompt_tokens
        if request.num_computed_tokens < end:
            end = request.num_computed_tokens // size * size
        blocks = self._blocks_of[request.request_id]
        first = last = -(-end // size)
        while first and blocks[first - 1].block_id not in known:
            first -= 1
        text = pack(request.all_token_ids[first * size : end])
        width = size * TOKEN_BYTES
        added: list[KVCacheBlock] = blocks[first:last]
        for n, block in enumerate(added):
            self._sources.add(parent_of(request, first + n), text[n * width : (n + 1) * width], block.block_id)
        if added and added[-1].block_hash is None:
            added[-1].set_block_hash(_PARTIAL, end)
        return added

    def _reused(self, block: KVCacheBlock) -> None:
        self._sources.forget(block.block_id)
