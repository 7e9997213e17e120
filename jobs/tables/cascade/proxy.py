"""The proxy's side of a cascade: the job that embeds the rows, its vectors, and its answers."""

from collections.abc import Iterator

import numpy as np
import pyarrow.parquet as pq

from headrace.formats import jsontext
from headrace.jobs.folder import Folder
from headrace.jobs.job import Job
from headrace.jobs.options import JobOptions, Output
from headrace.jobs.quality.cascade.vectors import Block
from headrace.jobs.records import Reply

# A block has about this many numbers, whether in its vectors or in its probabilities of each label.
_BLOCK_NUMBERS = 2**21


def embedding_options(job: Job, proxy: str, folder: Folder) -> JobOptions:
    """The start of a long text serves well enough. A remote server may refuse one, and the model then answers it."""
    model = folder.settings.models.get(proxy)
    is_remote = model is not None and model.engine == "openai"
    return JobOptions(
        input=job.id,
        model=proxy,
        task="embed",
        prompt="{{ text }}",
        params={} if is_remote else {"truncate_prompt_tokens": -1},
        priority=job.priority,
        output=Output("parquet"),
    )


def blocks(part: Job, folder: Folder, labels: int) -> Iterator[Block]:
    """The vectors of the job `part`, each of length 1. A row that failed, or has no direction, is left out."""
    width = part.report.vector_width
    assert width
    block_rows = _BLOCK_NUMBERS // max(width, labels) + 1
    with pq.ParquetFile(folder.read(part.download_key), pre_buffer=False) as file:
        for batch in file.iter_batches(block_rows, columns=["row", "key", "output"], use_threads=False):
            rows, keys, cells = batch.drop_null().columns
            vectors = cells.flatten().to_numpy().reshape(-1, width)
            lengths = np.linalg.norm(vectors, axis=1)
            has_direction = np.isfinite(lengths) & (lengths > 0)
            block = Block(rows.to_numpy(), keys.to_numpy(), vectors).at(has_direction)
            yield block._replace(vectors=block.vectors / lengths[has_direction, None])


def reply_of(proxy: str, label: str) -> Reply:
    """A chat's reply, as the model's would be. It has no usage, and no confidence."""
    choice = {"index": 0, "message": {"role": "assistant", "content": label}, "finish_reason": "stop"}
    return Reply(200, jsontext.dump({"object": "chat.completion", "model": proxy, "choices": [choice]}))
