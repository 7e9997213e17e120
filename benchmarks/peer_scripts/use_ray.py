"""Ray Data LLM, as its guide to batch inference sets it up, with its checkpoints on."""

import json
import sys
from pathlib import Path

import ray
from ray.data.checkpoint import CheckpointConfig
from ray.data.llm import build_processor, vLLMEngineProcessorConfig

BATCH_ROWS = 64

folder = Path(sys.argv[1])
options, rows = json.loads((folder / "job.json").read_text())
settings = {key: value for key, value in rows[0].items() if key != "messages"}
# Each of the four stages reserves a core, and Ray would wait for ever on a machine that has fewer.
ray.init(num_cpus=8, include_dashboard=False)
ray.data.DataContext.get_current().checkpoint_config = CheckpointConfig("id", str(folder / "checkpoints"))
config = vLLMEngineProcessorConfig(
    model_source=options.pop("model"),
    engine_kwargs=options,
    batch_size=BATCH_ROWS,
    concurrency=1,
    placement_group_config=None if "cuda" in sys.argv[2:] else {"bundle_per_worker": {"CPU": 2}},
)
processor = build_processor(
    config,
    preprocess=lambda row: {"messages": json.loads(row["chat"]), "sampling_params": settings},
    postprocess=lambda row: {"id": row["id"], "text": row["generated_text"]},
)
table = [{"id": n, "chat": json.dumps(row["messages"])} for n, row in enumerate(rows)]
blocks = -(-len(table) // BATCH_ROWS)
processor(ray.data.from_items(table, override_num_blocks=blocks)).write_parquet(str(folder / "out"))
(folder / "done").touch()
