"""datatrove's `InferenceRunner`, which starts `vllm serve` itself, with its checkpoints on."""

import json
import sys
from pathlib import Path

from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.inference.run_inference import InferenceConfig, InferenceRunner
from datatrove.pipeline.writers import JsonlWriter

folder = Path(sys.argv[1])
options, rows = json.loads((folder / "job.json").read_text())


async def rollout(document, generate):
    return (await generate(dict(rows[int(document.id)]))).text


def as_line(_, document):
    return {"id": int(document.id), "text": document.metadata["rollout_results"][0]}


config = InferenceConfig(
    server_type="vllm",
    model_name_or_path=options.pop("model"),
    model_max_context=options.pop("max_model_len"),
    model_kwargs={name.replace("_", "-"): value for name, value in options.items()} | {"host": "127.0.0.1"},
)
writer = JsonlWriter(str(folder / "out"), "${rank}_${chunk_index}.jsonl", compression=None, adapter=as_line)
runner = InferenceRunner(rollout, config, writer, checkpoints_local_dir=str(folder / "checkpoints"))
documents = [Document(row["messages"][-1]["content"], str(n)) for n, row in enumerate(rows)]
LocalPipelineExecutor([documents, runner], logging_dir=str(folder / "logs")).run()
(folder / "done").touch()
