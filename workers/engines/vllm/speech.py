"""vLLM's transcription handler, with what it would have had from a form, and with what its reply leaves out."""

import asyncio
import io
from collections.abc import AsyncIterator
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any

import aiohttp
import msgspec
from fastapi import UploadFile
from vllm import envs
from vllm.connections import global_http_connection

from headrace.base.errors import BadRow
from headrace.jobs.endpoints import Body, media
from headrace.jobs.records import Reply


def as_form(body: Body) -> Body:
    """The request model demands a file, which the handler does not read."""
    return {name: value for name, value in body.items() if name != "file_url"} | {"file": UploadFile(io.BytesIO())}


async def sound_of(url: Any) -> bytes:
    """The worker has found its host to be allowed."""
    if not isinstance(url, str):
        raise BadRow("file_url must be a data: URL or an address, as text.", param="file_url")
    if media.is_data(url):
        return await asyncio.to_thread(media.content_of, url)
    try:
        timeout = envs.VLLM_AUDIO_FETCH_TIMEOUT
        return bytes(await global_http_connection.async_get_bytes(url, timeout=timeout, allow_redirects=False))
    except (aiohttp.ClientError, TimeoutError) as error:
        raise BadRow(f"{url!r:.200} could not be fetched: {str(error) or 'no answer'}", code="bad_media") from None


class Account:
    """What the engine did for one sound, which it takes in pieces. Made in the row's task, before the handler runs."""

    def __init__(self, handler: Any, request: Any) -> None:
        self._handler = handler
        # Each step of a beam search is a request that ends at its cap.
        self._shows_cuts = not request.use_beam_search
        self._read = self._written = 0
        self._is_cut_off = False
        _ACCOUNT.set(self)

    async def follow(self, outputs: Any, params: Any) -> AsyncIterator[Any]:
        async with aclosing(outputs):
            async for output in outputs:
                if output.finished:
                    self._read += len(output.prompt_token_ids or ())
                    self._written += sum(len(each.token_ids) for each in output.outputs)
                    # The request that finds the language lists its tokens, and is capped at one.
                    is_text = self._shows_cuts and not params.allowed_token_ids
                    self._is_cut_off |= is_text and output.outputs[0].finish_reason == "length"
                yield output

    def add_to(self, reply: Reply) -> Reply:
        if not reply.ok:
            return reply
        body = msgspec.json.decode(reply.body)
        usage = body.get("usage") or {}
        read = self._read + self._encoder_tokens(float(body.get("duration") or usage.get("seconds") or 0))
        counts = {"prompt_tokens": read, "completion_tokens": self._written, "total_tokens": read + self._written}
        body |= {"usage": usage | counts, "finish_reason": "length" if self._is_cut_off else "stop"}
        return Reply(reply.status, msgspec.json.encode(body))

    def _encoder_tokens(self, seconds: float) -> int:
        """As vLLM counts them in a stream. Any other model has the sound among its prompt's tokens."""
        handler = self._handler
        if not handler.model_config.is_encoder_decoder:
            return 0
        return int(handler.model_cls.get_num_audio_tokens(seconds, handler.asr_config, handler.model_config) or 0)


_ACCOUNT: ContextVar[Account] = ContextVar("account")


class Accounted:
    """The engine, as the handler sees it."""

    def __init__(self, llm: Any) -> None:
        self._llm = llm

    def __getattr__(self, name: str) -> Any:
        return getattr(self._llm, name)

    def generate(self, prompt: Any, params: Any, *arguments: Any, **options: Any) -> AsyncIterator[Any]:
        return _ACCOUNT.get().follow(self._llm.generate(prompt, params, *arguments, **options), params)
