"""Waiting for a server that is down."""

import logging
from collections.abc import Callable, Mapping
from typing import TypeVar

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, stop_never, wait_exponential

from headrace.base.errors import Unavailable

T = TypeVar("T")
log = logging.getLogger(__name__)


def wait_out(action: Callable[[], T], context: Mapping[str, object] | None = None, seconds: float | None = None) -> T:
    """Repeat an action for as long as it raises Unavailable, or for `seconds`. `context` has the ids for the log."""
    return Retrying(
        retry=retry_if_exception_type(Unavailable),
        stop=stop_after_delay(seconds) if seconds else stop_never,
        reraise=True,
        wait=wait_exponential(0.1, max=2),
        before_sleep=lambda state: log.warning("%s", state.outcome and state.outcome.exception(), extra=context),
    )(action)
