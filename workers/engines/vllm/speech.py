"""Gives vLLM's transcription handler what it would have had from an uploaded form."""

import asyncio
import io
from typing import Any

import aiohttp
from fastapi import UploadFile
from vllm import envs
from vllm.connections import global_http_connection

from headrace.base.errors import BadRow
from headrace.jobs.endpoints import Body, media


def as_form(body: Body) -> Body:
    """The request model demands a file, which the handler does not read."""
    return {name: value for name, value in body.items() if name != "file_url"} | {"file": UploadFile(io.BytesIO())}


async def sound_of(url: Any) -> bytes:
    """A host was found to be allowed when the row was planned."""
    if not isinstance(url, str):
        raise BadRow("file_url must be a data: URL or an address, as text.", param="file_url")
    if media.is_data(url):
        return await asyncio.to_thread(media.content_of, url)
    try:
        timeout = envs.VLLM_AUDIO_FETCH_TIMEOUT
        return bytes(await global_http_connection.async_get_bytes(url, timeout=timeout, allow_redirects=False))
    except (aiohttp.ClientError, TimeoutError) as error:
        raise BadRow(f"{url!r:.200} could not be fetched: {str(error) or 'no answer'}", code="bad_media") from None
