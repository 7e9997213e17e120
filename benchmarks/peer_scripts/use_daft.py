"""Daft's `prompt`, with the provider that sorts prompts for vLLM's prefix cache. It takes only rendered text."""

import json
import sys
from pathlib import Path


def main(folder):
    import daft
    from daft.functions import prompt
    from transformers import AutoTokenizer
    from vllm import SamplingParams
    from vllm.sampling_params import StructuredOutputsParams

    options, rows = json.loads((folder / "job.json").read_text())
    model = options.pop("model")
    settings = {key: value for key, value in rows[0].items() if key != "messages"}
    if "structured_outputs" in settings:
        settings["structured_outputs"] = StructuredOutputsParams(**settings["structured_outputs"])
    render = AutoTokenizer.from_pretrained(model).apply_chat_template
    texts = render([row["messages"] for row in rows], tokenize=False, add_generation_prompt=True)
    answer = prompt(
        daft.col("prompt"),
        provider="vllm-prefix-caching",
        model=model,
        engine_args=options,
        generate_args={"sampling_params": SamplingParams(**settings)},
        gpus_per_actor=int("cuda" in sys.argv[2:]),
    )
    table = daft.from_pydict({"id": list(range(len(rows))), "prompt": texts})
    table.with_column("text", answer).select("id", "text").write_parquet(str(folder / "out"))
    (folder / "done").touch()


# vLLM's core is spawned, and imports this module again.
if __name__ == "__main__":
    main(Path(sys.argv[1]))
