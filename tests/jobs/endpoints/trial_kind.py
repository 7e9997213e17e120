"""A kind of row that Headrace lacks: vLLM's `/tokenize`."""

import pyarrow as pa

from headrace.formats.tables.result_column import Column
from headrace.jobs.endpoints.endpoint import Endpoint, Route, Sample


class _Tokens(Column):
    def type(self, width):
        return pa.list_(pa.int32())


class Tokenize(Endpoint):
    path = "/tokenize"
    route = Route(
        "vllm.entrypoints.serve.tokenize.protocol:TokenizeCompletionRequest", "serving_tokenization", "create_tokenize"
    )
    fields = frozenset({"model", "prompt", "add_special_tokens"})
    prompt_field = "prompt"
    answer_field = "tokens"
    task = "tokenize"
    column = _Tokens()

    def samples(self, reply):
        return [Sample(reply["tokens"])]
