"""The contenders that drive a library by hand. This runs on the engine's Python, as a child of the benchmark.

It loads once, then reads a request a line from stdin, and answers with the seconds taken and each row's output.
"""

import asyncio
import base64
import json
import os
import sys
import tempfile
import time
from itertools import pairwise, takewhile
from operator import eq
from pathlib import Path


def _sampling(rows):
    """Rows with the same settings share one object."""
    from vllm import SamplingParams
    from vllm.sampling_params import StructuredOutputsParams

    made, last, params = [], None, None
    for row in rows:
        settings = {key: value for key, value in row.items() if key not in ("messages", "opening", "table")}
        if settings != last:
            constraint = row.get("structured_outputs")
            constraint = constraint and StructuredOutputsParams(**constraint)
            last, params = settings, SamplingParams(**settings | {"structured_outputs": constraint})
        made.append(params)
    return made


def _prompt_of(row):
    return row.get("input") or [message["content"] for message in row["messages"]]


def _generated(output):
    return {
        "text": output.outputs[0].text,
        "written": len(output.outputs[0].token_ids),
        "computed": len(output.prompt_token_ids) - (output.num_cached_tokens or 0),
    }


def _vector(array):
    return {"vector": base64.b64encode(array.astype("<f4").tobytes()).decode()}


class Offline:
    """vLLM's `LLM`."""

    def __init__(self, options):
        from vllm import LLM

        from headrace.workers.engines.vllm import architectures

        architectures.register()
        self.llm = LLM(**options)

    def prepare(self):
        self.llm.reset_prefix_cache()

    def _opened(self, rows):
        """Each row's prompt, with no thinking, and then the start of its answer."""
        template = self.llm.get_tokenizer().apply_chat_template
        chats = [row["messages"] for row in rows]
        texts = template(chats, tokenize=False, add_generation_prompt=True, enable_thinking=False)
        opened = [text + row["opening"] for text, row in zip(texts, rows, strict=True)]
        return self.llm.get_tokenizer()(opened, add_special_tokens=False)["input_ids"]

    def file_order(self, rows):
        if "opening" in rows[0]:
            prompts = [{"prompt_token_ids": tokens} for tokens in self._opened(rows)]
            return map(_generated, self.llm.generate(prompts, _sampling(rows), use_tqdm=False))
        return map(_generated, self.llm.chat([row["messages"] for row in rows], _sampling(rows), use_tqdm=False))

    def embed(self, rows):
        import numpy

        outputs = self.llm.embed([row["input"] for row in rows], use_tqdm=False)
        return (_vector(numpy.array(output.outputs.embedding)) for output in outputs)

    def classify(self, rows):
        outputs = self.llm.classify([row["input"] for row in rows], use_tqdm=False)
        labels = self.llm.model_config.hf_config.id2label
        all_probs = (output.outputs.probs for output in outputs)
        return ({"text": labels[probs.index(max(probs))], "score": max(probs)} for probs in all_probs)

    def rerank(self, rows):
        outputs = self.llm.score([row["query"] for row in rows], [row["input"] for row in rows], use_tqdm=False)
        return ({"score": output.outputs.score} for output in outputs)

    def expert(self, rows):
        order = sorted(range(len(rows)), key=lambda n: _prompt_of(rows[n]))
        method = getattr(self, rows[0].get("task", "embed")) if "input" in rows[0] else self.file_order
        outputs = method([rows[n] for n in order])
        return _in_first_order(order, outputs)

    def loop(self, rows):
        template = self.llm.get_tokenizer().apply_chat_template
        prompts = (template(row["messages"], tokenize=False, add_generation_prompt=True) for row in rows)
        pairs = zip(prompts, _sampling(rows), strict=True)
        return [_generated(self.llm.generate(prompt, params, use_tqdm=False)[0]) for prompt, params in pairs]

    def least_tokens(self, rows):
        """The size of the rows' tree of prefixes."""
        template = self.llm.get_tokenizer().apply_chat_template
        if "opening" in rows[0]:
            prompts = sorted(self._opened(rows))
        else:
            prompts = sorted(template([row["messages"] for row in rows], add_generation_prompt=True, return_dict=False))
        shared = (takewhile(bool, map(eq, *pair)) for pair in pairwise([[], *prompts]))
        return [len(prompt) - sum(same) for prompt, same in zip(prompts, shared, strict=True)]


def _in_first_order(order, outputs):
    for _, output in sorted(zip(order, outputs, strict=True), key=lambda pair: pair[0]):
        yield output


class RunBatch:
    """What `vllm run-batch` does once its engine has started, so that it too is timed warm."""

    def __init__(self, options):
        from vllm.entrypoints.launchers import run_batch
        from vllm.entrypoints.launchers.api_server.entry import build_async_engine_client
        from vllm.usage.usage_lib import UsageContext

        from headrace.workers.engines.tuning import serve_arguments

        self.folder = tempfile.TemporaryDirectory()
        self.source, self.result = (Path(self.folder.name, name) for name in ("in", "out"))
        sys.argv[1:] = ["-i", str(self.source), "-o", str(self.result), *serve_arguments("model", options, [])]
        self.args, self.module, self.runner = run_batch.parse_args(), run_batch, asyncio.Runner()
        self.context = build_async_engine_client(self.args, usage_context=UsageContext.OPENAI_BATCH_RUNNER)
        self.engine = self.runner.run(self.context.__aenter__())

    def prepare(self):
        self.runner.run(self.engine.reset_prefix_cache())

    def run_batch(self, rows):
        head = {"method": "POST", "url": "/v1/chat/completions"}
        lines = (
            json.dumps({"custom_id": str(n), **head, "body": {"model": "model", **row}}) for n, row in enumerate(rows)
        )
        self.source.write_text("\n".join(lines))
        self.runner.run(self.module.run_batch(self.engine, self.args))
        return [
            from_reply(json.loads(line)["response"]["body"]) for line in self.result.read_text().split("\n") if line
        ]


def from_reply(body):
    usage = body["usage"]
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    text = body["choices"][0]["message"]["content"]
    return {"text": text, "written": usage["completion_tokens"], "computed": usage["prompt_tokens"] - cached}


class Transformers:
    def __init__(self, options):
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.tokenizer = AutoTokenizer.from_pretrained(options["model"], padding_side="left")
        self.model = AutoModelForCausalLM.from_pretrained(options["model"], dtype=options.get("dtype", "auto"))
        self.model.to(self.device)

    def prepare(self):
        pass

    def padded(self, rows, size=8):
        outputs = []
        for some in (rows[at : at + size] for at in range(0, len(rows), size)):
            batch = self.tokenizer.apply_chat_template(
                [row["messages"] for row in some], add_generation_prompt=True, padding=True, return_tensors="pt"
            ).to(self.device)
            longest = max(row["max_tokens"] for row in some)
            made = self.model.generate(**batch, max_new_tokens=longest, do_sample=False, eos_token_id=None)
            for row, tokens in zip(some, made[:, batch["input_ids"].shape[1] :], strict=True):
                kept = tokens[: row["max_tokens"]]
                outputs.append({"text": self.tokenizer.decode(kept, skip_special_tokens=True), "written": len(kept)})
        return outputs

    def loop(self, rows):
        return self.padded(rows, 1)


class SentenceTransformers:
    def __init__(self, options):
        from sentence_transformers import SentenceTransformer

        self.model = SentenceTransformer(options["model"], model_kwargs={"dtype": options.get("dtype", "auto")})

    def prepare(self):
        pass

    def encode(self, rows):
        return map(_vector, self.model.encode([row["input"] for row in rows]))


class Onnx:
    """ONNX Runtime GenAI. On a CPU its builder offers float32 and int4, and no bfloat16."""

    def __init__(self, options):
        import subprocess

        import onnxruntime_genai
        import torch
        from transformers import AutoTokenizer

        self.folder, self.genai = tempfile.TemporaryDirectory(), onnxruntime_genai
        target = ["-p", "fp16", "-e", "cuda"] if torch.cuda.is_available() else ["-p", "fp32", "-e", "cpu"]
        build = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", options["model"], *target]
        places = ["-o", self.folder.name, "-c", f"{self.folder.name}/cache", "--extra_options", "hf_token=false"]
        subprocess.run([*build, *places], check=True)
        self.model = onnxruntime_genai.Model(self.folder.name)
        self.tokenizer = AutoTokenizer.from_pretrained(options["model"])

    def prepare(self):
        pass

    def batches(self, rows, size=8):
        outputs = []
        for some in (rows[at : at + size] for at in range(0, len(rows), size)):
            prompts = self.tokenizer.apply_chat_template(
                [row["messages"] for row in some], add_generation_prompt=True, tokenize=False
            )
            batch = self.genai.Tokenizer(self.model).encode_batch(prompts)
            width = batch.shape()[1]
            length = width + max(row["max_tokens"] for row in some)
            params = self.genai.GeneratorParams(self.model)
            params.set_search_options(batch_size=len(some), max_length=length, min_length=length, do_sample=False)
            generator = self.genai.Generator(self.model, params)
            generator.append_tokens(batch)
            while not generator.is_done():
                generator.generate_next_token()
            for n, row in enumerate(some):
                kept = generator.get_sequence(n)[width:][: row["max_tokens"]].tolist()
                outputs.append({"text": self.tokenizer.decode(kept, skip_special_tokens=True), "written": len(kept)})
        return outputs


def main(kind, options):
    # Libraries print, so answers go to a copy of stdout and everything else to stderr.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    contender = globals()[kind](options)
    print("ready", file=answers)
    for line in sys.stdin:
        method, rows = json.loads(line)
        contender.prepare()
        began = time.perf_counter()
        outputs = getattr(contender, method)(rows)
        seconds = time.perf_counter() - began
        # Outputs are put in the benchmark's own form only now, off the clock.
        print(json.dumps([seconds, list(outputs)]), file=answers)


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
