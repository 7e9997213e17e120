"""A model runner whose cache slots hold a hash of their prefix and their group, so that a wrong read shows."""

import dataclasses

from vllm.v1.outputs import ModelRunnerOutput

_WANTS_INDEX = "req_id_to_index" in {field.name for field in dataclasses.fields(ModelRunnerOutput)}


class WrongSlot(Exception):
    pass


@dataclasses.dataclass
class _Row:
    tokens: list
    # A list of blocks for each group.
    tables: list
    # One for each token so far, after one for the row's adapter, salt and embeddings.
    hashes: list


class CheckingRunner:
    """It knows only what a scheduler's output tells a real runner, and each row's `seeds`."""

    def __init__(self, engine, seeds):
        self.copies = 0
        # Every group's blocks come from one pool. A Mamba state has no slots to check.
        self._groups = [(n, engine.size_of(group), group.first_read) for n, group in enumerate(engine.groups)]
        self._groups = [] if any(group.is_mamba for group in engine.groups) else self._groups
        self._size = engine.largest_block
        self._cache = [[None] * self._size for _ in range(engine.blocks)]
        self._seeds = seeds
        self._rows = {}

    def execute(self, step):
        starts = self._update_rows(step)
        self._copy(step.kv_cache_block_copies or [])
        ends = {name: starts[name] + count for name, count in step.num_scheduled_tokens.items()}
        # As in an attention layer, every row writes before any reads.
        for name, end in ends.items():
            self._write(self._rows[name], starts[name], end)
        sampled = [self._read(name, starts[name], end) for name, end in ends.items()]
        index = {"req_id_to_index": {name: n for n, name in enumerate(ends)}} if _WANTS_INDEX else {}
        return ModelRunnerOutput(req_ids=list(ends), sampled_token_ids=sampled, **index)

    def change_weights(self):
        """Nothing written so far may be read again."""
        self._cache = [[None] * self._size for _ in self._cache]

    def _update_rows(self, step):
        starts = {}
        for new in step.scheduled_new_reqs:
            tokens = new.prefill_token_ids or new.prompt_token_ids or [0] * len(new.prompt_embeds)
            self._rows[new.req_id] = _Row(list(tokens), list(map(list, new.block_ids)), [self._seeds[new.req_id]])
            starts[new.req_id] = new.num_computed_tokens
        old = step.scheduled_cached_reqs
        for name, blocks, start in zip(old.req_ids, old.new_block_ids, old.num_computed_tokens, strict=True):
            row = self._rows[name]
            # Only the older runner is told of a resumed row in this way.
            if name in getattr(old, "resumed_req_ids", ()):
                row.tokens, row.tables = list(old.all_token_ids[name]), [[] for _ in row.tables]
            for table, added in zip(row.tables, blocks or (), strict=False):
                table += added
            starts[name] = start
        return starts

    def _copy(self, copies):
        sources, targets = {source for source, _ in copies}, {target for _, target in copies}
        if sources & targets or len(targets) < len(copies):
            raise WrongSlot("A step's copies run at once, and these depend on their order.")
        for source, target in copies:
            self._cache[target] = list(self._cache[source])
        self.copies += len(copies)

    def _write(self, row, start, end):
        for token in row.tokens[len(row.hashes) - 1 : end]:
            row.hashes.append(hash((row.hashes[-1], token)))
        for group, size, _ in self._groups:
            for position in range(start, end):
                self._cache[row.tables[group][position // size]][position % size] = row.hashes[position + 1] + group

    def _read(self, name, start, end):
        row = self._rows[name]
        for group, size, first_read in self._groups:
            first = first_read(start)
            slots = []
            for block in row.tables[group][first // size :]:
                slots += self._cache[block][:size]
            own = row.hashes[first + 1 : end + 1]
            if slots[first % size :][: end - first] != ([each + group for each in own] if group else own):
                raise WrongSlot(f"Row {name} read a slot that does not hold its own prefix.")
        if end < len(row.tokens):
            return []
        row.tokens.append(row.hashes[end] % 5 + 10)
        return row.tokens[-1:]
