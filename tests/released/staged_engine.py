"""An engine as a user of the second release wrote it. It must never change, nor any name that it imports."""

import asyncio
import base64
import json
import struct

from headrace.base.errors import EngineDead
from headrace.base.settings import Settings
from headrace.jobs.endpoints import (
    CHAT,
    CLASSIFY,
    COMPLETIONS,
    EMBEDDINGS,
    MESSAGES,
    RERANK,
    RESPONSES,
    TRANSCRIPTIONS,
    confidence,
)
from headrace.jobs.endpoints.kinds import IMAGES
from headrace.jobs.records import Reply
from headrace.jobs.waits import Wait
from headrace.workers.engines.protocol import Progress, PutOff, refusal
from headrace.workers.engines.stages import StagedEngine

SCORE = "/v1/score"
BUSY = Wait("server_busy", "The echo is busy.")
_TOKENS = {"prompt_tokens": 5, "completion_tokens": 2}


class StagedEcho(StagedEngine):
    """Answers every kind of row with its `era` and the prompt, or with numbers that tell of both. A label is its era.

    In the era `then`, it refuses REFUSE and never answers HOLD. It puts off BUSY, and only an adapter is sure of DOUBT.
    """

    def __init__(self, name: str, settings: Settings):
        self.name = name
        self.era = settings.models[name].options["era"]
        self.state = Progress(capacity=256)

    def progress(self):
        return self.state

    async def start(self):
        return {"revision": "one", "sampling_defaults": {}}

    async def adapt(self, name):
        return {"revision": f"one+{name}", "sampling_defaults": {}}

    def kinds(self):
        return [CHAT, COMPLETIONS, RESPONSES, MESSAGES, EMBEDDINGS, RERANK, SCORE, CLASSIFY, TRANSCRIPTIONS, IMAGES]

    async def stop(self):
        self.state.dead = True

    async def prepare(self, rows):
        return [self.prepared(row.endpoint, row.body) for row in rows]

    def prepared(self, endpoint, body):
        prompt = _prompt_of(body)
        if self.era == "then" and "REFUSE" in prompt:
            return refusal(400, "It is refused.", "messages")
        return endpoint, body, prompt

    async def run(self, prepared):
        if self.state.dead:
            raise EngineDead("It was stopped.")
        self.state.steps += 1
        *_, prompt = prepared
        if self.era == "then" and "HOLD" in prompt:
            await asyncio.Event().wait()
        if "BUSY" in prompt:
            raise PutOff(BUSY, 1)
        return prepared

    async def finish(self, outputs):
        return [Reply(200, json.dumps(self.reply(*output)).encode()) for output in outputs]

    def reply(self, endpoint, body, prompt):
        text, is_now = json.dumps({"era": self.era, "prompt": prompt}), self.era == "now"
        vector = base64.b64encode(struct.pack("<3f", len(prompt), 0.1, is_now)).decode()
        score = len(prompt) + is_now / 2
        read, both = {"prompt_tokens": 5}, {"input_tokens": 5, "output_tokens": 2}
        message = {"type": "message", "role": "assistant"}
        return {
            CHAT: {"choices": [self.choice(body, prompt, text)] * body.get("n", 1), "usage": _TOKENS},
            COMPLETIONS: {"choices": [{"text": text, "finish_reason": "stop"}], "usage": _TOKENS},
            RESPONSES: {"output": [{**message, "content": [{"type": "output_text", "text": text}]}], "usage": both},
            MESSAGES: {
                **message,
                "id": "msg_0",
                "model": body["model"],
                "content": [{"type": "text", "text": text}],
                "stop_reason": "end_turn",
                "usage": both,
            },
            EMBEDDINGS: {"data": [{"embedding": vector}], "usage": read},
            RERANK: {"results": [{"index": 0, "relevance_score": score}], "usage": read},
            SCORE: {"data": [{"index": 0, "score": score}], "usage": read},
            CLASSIFY: {"data": [{"label": self.era, "probs": [0.75, 0.25]}], "usage": read},
            TRANSCRIPTIONS: {"text": text},
        }[endpoint]

    def choice(self, body, prompt, text):
        labels = body.get("structured_outputs", {}).get("choice")
        content = self.era if labels else text
        choice = {"message": {"content": content}, "finish_reason": "length" if "LONG" in prompt else "stop"}
        if confidence.FIELD in body:
            choice["confidence"] = sure = 0.625 if "DOUBT" in prompt and body["model"] == self.name else 0.875
            if body[confidence.FIELD] == confidence.EVERY_LABEL:
                choice["scores"] = {label: sure if label == content else 1 - sure for label in labels}
        return choice


def _prompt_of(body):
    if "documents" in body:
        return body["documents"][0]
    if "file_url" in body:
        _require(body["file_url"], b"RIFF")
    content = body["messages"][-1]["content"] if "messages" in body else body.get("input") or body["prompt"]
    if isinstance(content, str):
        return content
    image, text = content
    _require(image["image_url"]["url"], b"\x89PNG")
    return text["text"]


def _require(url, signature):
    """An engine is given the file itself, wherever that was."""
    if not base64.b64decode(url.partition(",")[2]).startswith(signature):
        raise ValueError("The row came without its image or sound.")
