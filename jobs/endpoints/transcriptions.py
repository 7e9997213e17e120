"""Speech to text. A line of JSON cannot hold a file, so the audio is in `file_url`, as in vLLM's own batches."""

import io
import wave
from functools import cached_property

from headrace.jobs.endpoints import media
from headrace.jobs.endpoints.endpoint import Body, Endpoint, Route, Sample
from headrace.jobs.endpoints.usage import Summary

_RATE = 16_000


class _Summary(Summary):
    finish_reason: str | None = None

    @property
    def cut_off(self) -> bool:
        return self.finish_reason == "length"


class Transcriptions(Endpoint):
    path = "/v1/audio/transcriptions"
    route = Route(
        "vllm.entrypoints.speech_to_text.transcription.protocol:TranscriptionRequest",
        "openai_serving_transcription",
        "create_transcription",
    )
    prompt_field = "file_url"
    answer_field = "text"
    cap_fields = ("max_completion_tokens",)
    summary = _Summary
    task = "transcribe"
    table_needs = ("audio",)
    table_takes = ("prompt", "gold")
    reserved = frozenset({"file_url", "n", "response_format"})

    @cached_property
    def fields(self) -> frozenset[str]:
        return super().fields - {"file"} | {"file_url"}

    def media_parts(self, body: Body, encoded: bytes) -> list[object]:
        return [body]

    def apply_default_cap(self, body: Body, cap: int) -> None:
        """No default cap applies, since the sound's length bounds its text."""

    def asking(self, text: str) -> Body:
        return {"file_url": media.data_url(as_wav(bytes(_RATE // 5), _RATE)), "max_completion_tokens": 4}

    def has_one_answer(self, body: Body) -> bool:
        return not body.get("temperature")

    def samples(self, reply: Body) -> list[Sample]:
        return [Sample(reply["text"].strip(), reply.get("finish_reason"))]

    def shown_prompt(self, body: Body) -> object:
        return self.as_messages(body) if body else None

    def table_request(self, messages: list[Body]) -> Body:
        fields = {"audio": "file_url", "user": "prompt"}
        return {fields[message["role"]]: message["content"] for message in messages}

    def as_messages(self, body: Body) -> list[Body]:
        hint = [{"role": "prompt", "content": body["prompt"]}] if body.get("prompt") else []
        return [*hint, {"role": "audio", "content": media.brief(str(body["file_url"]))}]


def as_wav(samples: bytes, rate: int) -> bytes:
    """One channel of 16-bit samples."""
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, rate, 0, "NONE", ""))
        writer.writeframes(samples)
    return file.getvalue()
