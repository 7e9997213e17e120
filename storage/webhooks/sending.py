"""One try at giving a message to its receiver. aiohttp is slow to import, so import this late."""

import asyncio
import os
from collections.abc import Collection

import aiohttp
from yarl import URL

from headrace.base.errors import BadRequest
from headrace.storage.webhooks.hosts import allowed_url
from headrace.storage.webhooks.message import TIMEOUT_SECONDS, Message, Receipt


async def send(message: Message, webhook_hosts: Collection[str]) -> Receipt:
    try:
        url = allowed_url(message.url, webhook_hosts)
        async with asyncio.timeout(TIMEOUT_SECONDS):
            status = await _post(url, message)
    except BadRequest as error:
        return Receipt(None, error.message)
    except (aiohttp.ClientError, OSError, UnicodeError) as error:
        return Receipt(None, _reason(error))
    if 200 <= status < 300:
        return Receipt(status, None)
    advice = " A redirect is not followed, so give the last address." if 300 <= status < 400 else ""
    return Receipt(status, f"The receiver answered {status}.{advice}")


async def _post(url: URL, message: Message) -> int:
    # Each try has its own session, so that no cookie or connection is shared between owners.
    async with aiohttp.ClientSession() as session:
        posting = session.post(url, data=message.event.body(), headers=message.headers(), allow_redirects=False)
        async with posting as response:
            return response.status


def _reason(error: Exception) -> str:
    match error:
        case TimeoutError():
            return f"The receiver did not answer in {TIMEOUT_SECONDS} s."
        case aiohttp.ClientConnectorDNSError():
            return "The receiver's host name was not found."
        case aiohttp.ClientConnectorCertificateError():
            return f"The receiver's certificate was refused: {error.certificate_error}"
        case aiohttp.ClientSSLError():
            return "No TLS connection could be made. Check that the receiver's port speaks https."
        case aiohttp.ClientConnectorError() if error.errno:
            return f"The receiver cannot be reached: {os.strerror(error.errno)}."
        case aiohttp.ClientConnectorError() | aiohttp.InvalidURL() | UnicodeError():
            return "The receiver cannot be reached."
    return "The receiver broke the connection, or did not answer in HTTP."
