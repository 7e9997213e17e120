"""Starts a row from a copy of another row's cache blocks, through vLLM's own copy-on-write.

vLLM's hit ends where a block ends in every group, and includes each window's blocks up to there. A longer hit moves
the windows forwards, so it needs no earlier block.
"""

import sys
from collections.abc import Hashable

from headrace.workers.engines.vllm import compat
from headrace.workers.engines.vllm.compat import KVCacheBlock, KVCacheBlocks, KVCacheManager, Request
from headrace.workers.engines.vllm.shortcuts.prefixes import MARK, MARK_KEY
from headrace.workers.engines.vllm.shortcuts.prefixes.forecast import Lookup
from headrace.workers.engines.vllm.shortcuts.prefixes.groups import Groups
from headrace.workers.engines.vllm.shortcuts.prefixes.sources import TOKEN_BYTES, nearest, pack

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


class BlockCopier:
    def __init__(self, cache: KVCacheManager) -> None:
        """The largest block size must be a multiple of every other."""
        self._cache = cache
        self._pool = cache.block_pool
        self._watermark = cache.watermark_blocks
        self._sizes: list[int] = [manager.block_size for manager in cache.coordinator.single_type_managers]
        self._by_size = [Groups(cache, size) for size in sorted(set(self._sizes))]
        self._largest = self._by_size[-1]
        self._size = self._largest.block_size
        self._counted: set[Hashable] = set()
        gathered = compat.bytes_gathered_per_copy(cache.kv_cache_config) * len(self._sizes)
        self._rows_left = self._most_rows = max(1, _MOST_BYTES_GATHERED // gathered) if gathered else sys.maxsize

    def free_blocks(self) -> int:
        """The room in the cache as a forecast counts it: in the largest blocks, each with its tokens in every group."""
        free: int = self._pool.get_num_free_blocks()
        return free // sum(self._size // size for size in self._sizes)

    def look_up(self, request: Request) -> Lookup:
        children = self._largest.sources.children
        index = (request.num_tokens - 1) // self._size
        while (parent := self._largest.parent(request, index)) not in children and index:
            index -= 1
        rest = pack(request.all_token_ids[index * self._size :])
        siblings = children.get(parent)
        copyable = nearest(siblings, rest[:-TOKEN_BYTES])[0] if siblings else 0
        idle = 0 if parent in self._counted else self._idle_blocks(request, index)
        return Lookup(parent, rest, copyable, idle)

    def _idle_blocks(self, request: Request, count: int) -> int:
        """How many of the request's first blocks no row holds, and no lookup of this step has counted."""
        idle = 0
        for index in range(count, 0, -1):
            block_hash = self._largest.parent(request, index)
            if block_hash in self._counted:
                break
            self._counted.add(block_hash)
            found = self._pool.get_cached_block(block_hash, self._largest.ids[:1])
            if found and found[0].ref_cnt:
                break
            idle += 1
        return idle

    def extend_hit(self, request: Request, found: KVCacheBlocks, hit: int, limit: int) -> tuple[KVCacheBlocks, int]:
        """Lengthen vLLM's hit of whole blocks, to at most `limit` tokens."""
        if not self._rows_left:
            return found, hit
        end = min(limit, hit + self._size - 1)
        matches = []
        for groups in self._by_size:
            end, sources = groups.match(request, hit, end)
            if end == hit:
                return found, hit
            matches.append((groups, sources))
        tables = tuple(map(list, found.blocks))
        for groups, sources in matches:
            for source in sources[: -(-(end - hit) // groups.block_size)]:
                for group_id, block_id in zip(groups.ids, source, strict=True):
                    tables[group_id].append(self._pool.blocks[block_id])
        if not self._has_room(request, tables):
            return found, hit
        self._rows_left -= 1
        return self._cache.create_kv_cache_blocks(tables), end

    def _has_room(self, request: Request, tables: tuple[list[KVCacheBlock], ...]) -> bool:
        """A source takes up a block during the copy. A row that fits only without a source must not wait for ever."""
        free: int = self._pool.get_num_free_blocks() - self._watermark
        needed: int = sum([-(-request.num_tokens // size) + 1 for size in self._sizes])
        if needed <= free:
            return True
        costless: int = sum(block.is_null or block.ref_cnt > 0 for table in tables for block in table)
        return needed - costless <= free

    def end_step(self, requests: list[Request]) -> None:
        """Index the prompt blocks that this step writes. Steps run in order, so the next step can copy them."""
        self._rows_left = self._most_rows
        self._counted.clear()
        for groups in self._by_size:
            added = [block for request in requests for block in groups.index(request)]
            # Pinning and unpinning a block that a row holds changes nothing, but registers a callback for its reuse.
            self._pool.touch(added)
            self._pool.unpin_blocks(added, groups.reused)
