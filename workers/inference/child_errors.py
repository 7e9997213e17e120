"""Brings the cause of a failed start back from an engine's own processes.

vLLM logs it there, and tells the worker only to "see root cause above".
"""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from headrace.base.errors import EngineDead, HeadraceError
from headrace.workers.lifetime import follow_parent

_VARIABLE = "HEADRACE_START_ERRORS"


def describe(error: BaseException) -> str:
    return error.message if isinstance(error, HeadraceError) else f"{type(error).__name__}: {error}"


@contextmanager
def with_root_cause() -> Iterator[None]:
    """In the worker, around an engine's start."""
    with tempfile.NamedTemporaryFile("r") as errors:
        os.environ[_VARIABLE] = errors.name
        try:
            yield
        except Exception as error:
            if cause := errors.readline().strip():
                raise EngineDead(cause) from error
            raise


def as_engines_process() -> None:
    """In each of the engine's processes, so that none outlives a killed worker or fails without a word."""
    follow_parent()
    report_to_parent()


def report_to_parent() -> None:
    """The file is gone once the engine has started, and nothing is written."""
    make_record = logging.getLogRecordFactory()

    def noting(*arguments: Any, **more: Any) -> logging.LogRecord:
        record = make_record(*arguments, **more)
        if record.levelno >= logging.ERROR and record.exc_info and (error := record.exc_info[1]):
            with (
                suppress(OSError, KeyError),
                os.fdopen(os.open(os.environ[_VARIABLE], os.O_WRONLY | os.O_APPEND), "w") as file,
            ):
                print(f"{type(error).__name__}:", *str(error).split(), file=file)
        return record

    logging.setLogRecordFactory(noting)
