"""The shortcut for reranking with a cross-encoder: pairs are tokenized in bulk, and some are checked against vLLM's."""

import asyncio
import copy
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import msgspec

from headrace.jobs.endpoints import RERANK, Body
from headrace.jobs.records import Reply
from headrace.workers.engines.protocol import Disproved, Unsuitable, is_near
from headrace.workers.engines.stages import Groups
from headrace.workers.engines.vllm.compat import RerankDocument, compress_token_type_ids, has_score_template
from headrace.workers.engines.vllm.serving import Serving
from headrace.workers.engines.vllm.shortcuts.pooling import Pooling, Settings
from headrace.workers.engines.vllm.shortcuts.prompts import ROWS_BETWEEN_CHECKS, backend_of, is_plain_text


class _Pair(NamedTuple):
    """`types` marks the document's tokens, for a model that has token types. Only vLLM reads it."""

    tokens: list[int]
    types: object

    @classmethod
    def of(cls, tokens: list[int], types: list[int] | None) -> "_Pair":
        return cls(tokens, compress_token_type_ids(types) if types else None)


class Reranking(Pooling):
    endpoint = RERANK
    id_prefix = "score"
    fields = frozenset({"model", "query", "documents", "user", "top_n", "use_activation", "truncate_prompt_tokens"})

    def __init__(self, serving: Serving) -> None:
        self._processor = processor = serving.state.serving_scores.io_processor
        is_pair = processor.name == "cross-encoder" and processor.use_sep_token
        if not is_pair or has_score_template(serving.state):
            raise Unsuitable("The model does not read a query and a document as a plain pair.")
        super().__init__(serving)
        # vLLM changes the original tokenizer's truncation for each call.
        self._backend = copy.deepcopy(backend_of(serving.llm))
        self._backend.no_truncation()
        self._backend.no_padding()
        self._has_types = "token_type_ids" in serving.tokenizer.model_input_names
        self._groups = Groups(self._tokenize)
        self._thread = ThreadPoolExecutor(1, "tokenize")
        self._unchecked_rows = ROWS_BETWEEN_CHECKS
        self._blank_document = RerankDocument().model_dump()

    def probes(self) -> list[Body]:
        # The probes ask for logits, since scores near 0 and 1 would hide a difference.
        asked = {"model": self._serving.name, "use_activation": False, "query": "What turns a mill's wheel?"}
        documents = ["Bread is made of flour.", " Water turns the Mill's wheel.\n水车在转。", "No."]
        return [{**asked, "documents": documents[1]}, {**asked, "documents": documents, "top_n": 2}]

    def agrees(self, quick: Body, usual: Body) -> bool:
        ours, theirs = ([item.pop("relevance_score") for item in reply["results"]] for reply in (quick, usual))
        is_alike = quick | {"id": None} == usual | {"id": None}
        return is_alike and is_near(ours, theirs)

    async def answer(self, body: Body) -> Reply | None:
        settings, query, documents = self._settings(body), body.get("query"), body["documents"]
        documents = documents if isinstance(documents, list) else [documents]
        if not (settings and documents and all(map(is_plain_text, [query, *documents]))):
            return None
        pairs = [await joined for joined in [self._groups.join((str(query), document)) for document in documents]]
        if any(len(pair.tokens) > settings.most_tokens for pair in pairs):
            return None
        request_id = self._new_id()
        scoring = [self._score(pair, settings, f"{request_id}-{n}", body["model"]) for n, pair in enumerate(pairs)]
        # Most rows have one document, which needs no task of its own.
        scores = [await scoring[0]] if len(scoring) == 1 else await asyncio.gather(*scoring)
        best = sorted(range(len(scores)), key=scores.__getitem__, reverse=True)[: settings.request.top_n or None]
        results = [
            {"index": n, "document": self._blank_document | {"text": documents[n]}, "relevance_score": scores[n]}
            for n in best
        ]
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), sum(len(pair.tokens) for pair in pairs))
        reply = {"id": request_id, "model": body["model"], "usage": usage, "results": results}
        return Reply(200, msgspec.json.encode(reply))

    async def _score(self, pair: _Pair, settings: Settings, request_id: str, model: str) -> float:
        params = settings.params
        if pair.types is not None:
            params = copy.copy(params)
            params.extra_kwargs = {"compressed_token_type_ids": pair.types}
        return float((await self._pool(pair.tokens, params, request_id, model)).item())

    async def _tokenize(self, texts: list[tuple[str, str]]) -> list[_Pair]:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._encode, texts)

    def _encode(self, texts: list[tuple[str, str]]) -> list[_Pair]:
        encodings = self._backend.encode_batch_fast(texts)
        pairs = [_Pair.of(each.ids, each.type_ids if self._has_types else None) for each in encodings]
        self._unchecked_rows += len(texts)
        if self._unchecked_rows > ROWS_BETWEEN_CHECKS:
            _, prompt = self._processor.get_score_prompt(*texts[0], encode_kwargs={})
            if pairs[0] != _Pair.of(prompt["prompt_token_ids"], prompt.get("token_type_ids")):
                raise Disproved("It read a row's prompt differently from the engine's usual way.")
            self._unchecked_rows = 0
        return pairs
