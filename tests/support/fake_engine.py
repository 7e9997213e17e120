"""An engine for load and faults. It answers with a hash of the prompt, so every answer proves its row.

Words in a prompt make it misbehave: KILL-ENGINE, KILL-WORKER, HANG-ENGINE, HANG-ROW, REFUSE, RAISE, LONG (cut off
below 50 tokens), WAIT (held until the `gate` file exists), THINK (adds reasoning), SURE (its confidence is the next
word), NEAR (its vector is near those that have the same next word), USE (writes as many tokens as the next word
says) and SAY (answers with the rest of the prompt, which `|` may part into one text for each sample).
"""

import asyncio
import base64
import hashlib
import logging
import multiprocessing
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import numpy as np

from headrace.base.errors import EngineDead
from headrace.jobs.endpoints import confidence, media, thinking
from headrace.jobs.records import Reply
from headrace.workers.engines import revisions
from headrace.workers.engines.protocol import Engine, Progress, refusal

NAME = "tests.support.fake_engine:FakeEngine"
# What `instruct` puts after a row's text, which is no part of what SAY says.
INSTRUCTION = re.compile(r'\n\nAnswer (in JSON|").*')


def answer_to(prompt):
    return hashlib.sha256(prompt.encode()).hexdigest()[:24]


def vector_of(prompt, width):
    """Numbers from 0.5 to 2, that compress as badly as real ones."""
    vector = bytearray(hashlib.shake_128(prompt.encode()).digest(4 * width))
    vector[3::4] = b"\x3f" * width
    return bytes(vector)


def vector_near(prompt, width):
    """The next word's own vector, and a little of the prompt's."""
    if "NEAR " not in prompt:
        return vector_of(prompt, width)
    word = prompt.partition("NEAR ")[2].split()[0]
    centre, own = (np.frombuffer(vector_of(text, width), np.float32) for text in (word, prompt))
    return (centre + 0.3 * own).tobytes()


def sure_of(text, sure, body):
    if isinstance(body[confidence.FIELD], list):
        return {"confidence": sure, confidence.BY_PROPERTY: {name: sure for name, _ in body[confidence.FIELD]}}
    labels = body["structured_outputs"]["choice"]
    return {"confidence": sure, "scores": dict.fromkeys(labels, (1 - sure) / (len(labels) - 1)) | {text: sure}}


def fail_as_vllms_core_does(message):
    try:
        raise RuntimeError(message)
    except RuntimeError:
        logging.exception("EngineCore failed to start.")


def live_on(started, gate):
    started.set()
    while not Path(gate).exists():
        time.sleep(0.05)
    print("OUTLIVED", flush=True)
    time.sleep(3600)


def start_as_vllm_starts_gpu_processes(gate):
    """From a thread that ends once the process is under way."""
    context = multiprocessing.get_context("spawn")
    started = context.Event()

    def start():
        context.Process(target=live_on, args=[started, gate]).start()
        started.wait()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(start)


class FakeEngine(Engine):
    def __init__(self, name, settings):
        self.name, self.models = name, settings.models
        self.options = settings.models[name].options
        self.batch_size = self.options.get("batch_size", 64)
        self.state = Progress(capacity=2 * self.batch_size)
        self.journal = None

    def progress(self):
        return self.state

    async def start(self):
        print(f"LOADING {self.name}", flush=True)
        if self.options.get("dies_loading"):
            os.kill(os.getpid(), signal.SIGKILL)
        if error := self.options.get("load_error"):
            raise RuntimeError(error)
        if error := self.options.get("core_error"):
            core = multiprocessing.get_context("spawn").Process(target=fail_as_vllms_core_does, args=[error])
            core.start()
            core.join()
            raise RuntimeError("Engine core initialization failed. See root cause above.")
        if self.options.get("slow_start"):
            print("STARTING", flush=True)
            await self.misbehave("WAIT")
        if self.options.get("process_from_a_thread"):
            start_as_vllm_starts_gpu_processes(self.options["gate"])
        # Like a GPU, it runs one batch at a time, and the rest wait.
        self.slots = asyncio.Semaphore(self.batch_size)
        if journal := self.options.get("journal"):
            self.journal = os.open(journal, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        if folder := self.options.get("folder"):
            return revisions.identify(folder, None) | {"sampling_defaults": {}}
        return {"revision": self.options.get("revision", "one"), "sampling_defaults": {}}

    async def adapt(self, name):
        if self.models[name].adapter == "broken":
            raise ValueError("The weights are torn.")
        return {"revision": f"one+{self.models[name].adapter}"}

    def kinds(self):
        return self.options.get("kinds")

    def apply_terms(self, endpoint, body, job):
        last = body["messages"][-1] if body.get("messages") else {}
        if "TERMS" in (last.get("content") or ""):
            terms = {"think": body.get(thinking.FIELD), "is_table": job.is_table, "time": job.prompt_time}
            last["content"] = f"{INSTRUCTION.sub('', last['content'])} SAY {msgspec.json.encode(terms).decode()}"
        super().apply_terms(endpoint, body, job)

    async def answer(self, endpoint, body):
        prompt = body["messages"][-1]["content"] if "messages" in body else body.get("input") or body["prompt"]
        if isinstance(prompt, list):
            prompt = " ".join(part.get("text") or next(media.places(part)).url for part in prompt)
        prompt = INSTRUCTION.sub("", prompt)
        await self.misbehave(prompt)
        if seconds := self.options.get("seconds"):
            async with self.slots:
                await asyncio.sleep(seconds)
        if self.state.dead:
            raise EngineDead("The fake engine died.")
        self.state.steps += 1
        self.state.tokens += 13
        if self.journal:
            os.write(self.journal, answer_to(prompt).encode() + b"\n")
        if "REFUSE" in prompt:
            return refusal(400, "The fake engine refuses this.")
        return Reply(200, msgspec.json.encode(self.reply(endpoint, body, prompt)))

    async def misbehave(self, prompt):
        if self.options.get("dies_on", "KILL-ENGINE") in prompt:
            self.state.dead = True
        elif "KILL-WORKER" in prompt:
            os.kill(os.getpid(), signal.SIGKILL)
        elif "HANG-ENGINE" in prompt:
            time.sleep(3600)
        elif "HANG-ROW" in prompt:
            while True:
                self.state.steps += 1
                await asyncio.sleep(0.1)
        elif "RAISE" in prompt:
            raise RuntimeError(f"Cannot answer {prompt}")
        while "WAIT" in prompt and not Path(self.options["gate"]).exists():
            self.state.steps += 1
            await asyncio.sleep(0.05)

    def reply(self, endpoint, body, prompt):
        if endpoint == "/v1/embeddings":
            vector = base64.b64encode(vector_near(prompt, self.options.get("width", 8))).decode()
            data = [{"index": 0, "object": "embedding", "embedding": vector}]
            return {"object": "list", "data": data, "usage": {"prompt_tokens": 10, "total_tokens": 10}}
        text = prompt.partition("SAY ")[2] or answer_to(prompt)
        cut = "LONG" in prompt and (body.get("max_tokens") or 0) < 50
        if endpoint == "/v1/messages":
            usage = {"input_tokens": 5, "cache_read_input_tokens": 4, "cache_creation_input_tokens": 1}
            reply = {"id": "msg_0", "type": "message", "role": "assistant", "model": body["model"]}
            reply["content"] = [{"type": "text", "text": text[:5] if cut else text}]
            return reply | {"stop_reason": "max_tokens" if cut else "end_turn", "usage": usage | {"output_tokens": 3}}
        samples = body.get("n") or 1
        texts = text.split("|") if text.count("|") == samples - 1 else [text] * samples
        messages = [{"role": "assistant", "content": each[:5] if cut else each} for each in texts]
        choices = [
            {"index": n, "message": message, "finish_reason": "length" if cut else "stop"}
            for n, message in enumerate(messages)
        ]
        if "LOOP" in prompt and not body.get("presence_penalty"):
            choices[0]["finish_reason"] = "repetition"
        if "THINK" in prompt:
            for message in messages:
                message["reasoning"] = f"About {prompt}"
        if "SURE" in prompt and confidence.FIELD in body:
            choices[0] |= sure_of(text, float(prompt.partition("SURE")[2].split()[0]), body)
        written = int(prompt.partition(" USE ")[2].split()[0]) if " USE " in prompt else 3
        usage = {"prompt_tokens": 10, "completion_tokens": written, "total_tokens": 10 + written}
        usage["prompt_tokens_details"] = {"cached_tokens": 4}
        reply = {"id": "chatcmpl-0", "object": "chat.completion", "created": 0, "model": body["model"]}
        if self.options.get("counts_tokens", True):
            reply["usage"] = usage
        return {**reply, "choices": choices, **({"request": body} if "ECHO" in prompt else {})}
