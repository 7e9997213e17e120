"""Gives vLLM's transcription handler the form that it expects, and adds the usage that its reply leaves out."""

import asyncio
import io
from contextlib import aclosing
from contextvars import ContextVar

import aiohttp
import msgspec
from fastapi import UploadFile
from starlette.datastructures import State

from headrace.base.errors import BadRow
from headrace.jobs.endpoints import Body, media
from headrace.jobs.records import Reply
from headrace.workers.engines.vllm.compat import OpenAIBaseModel, Outputs, SamplingParams, envs, global_http_connection


def as_form(body: Body) -> Body:
    """The request model demands a file, which the handler does not read."""
    return {name: value for name, value in body.items() if name != "file_url"} | {"file": UploadFile(io.BytesIO())}


async def sound_of(url: object) -> bytes:
    """The worker has already checked that the URL's host is allowed."""
    if not isinstance(url, str):
        raise BadRow("file_url must be a data: URL or an address, as text.", param="file_url")
    if media.is_data(url):
        return await asyncio.to_thread(media.content_of, url)
    try:
        timeout = envs.VLLM_AUDIO_FETCH_TIMEOUT
        return bytes(await global_http_connection.async_get_bytes(url, timeout=timeout, allow_redirects=False))
    except (aiohttp.ClientError, TimeoutError) as error:
        raise BadRow(f"{url!r:.200} could not be fetched: {str(error) or 'no answer'}", code="bad_media") from None


class UsageCounter:
    """Counts the tokens of the requests that the handler makes for one sound. Make it in the row's task, beforehand."""

    def __init__(self, state: State, request: OpenAIBaseModel) -> None:
        self._handler = state.openai_serving_transcription
        # Each step of a beam search is a request that ends at its cap.
        self._shows_cuts = not request.use_beam_search
        self._read = self._written = 0
        self._is_cut_off = False
        _COUNTER.set(self)

    async def count(self, outputs: Outputs, params: SamplingParams) -> Outputs:
        async with aclosing(outputs):
            async for output in outputs:
                if output.finished:
                    self._read += len(output.prompt_token_ids or ())
                    self._written += sum(len(each.token_ids) for each in output.outputs)
                    # The request that detects the language has allowed tokens, and is always capped at one.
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
        """Counted as vLLM counts them in a stream. A decoder-only model has the sound among its prompt's tokens."""
        handler = self._handler
        if not handler.model_config.is_encoder_decoder:
            return 0
        return int(handler.model_cls.get_num_audio_tokens(seconds, handler.asr_config, handler.model_config) or 0)


_COUNTER: ContextVar[UsageCounter] = ContextVar("usage")


def count_for_current_row(outputs: Outputs, params: SamplingParams) -> Outputs:
    return _COUNTER.get().count(outputs, params)
