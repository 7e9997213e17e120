"""Brings the cause of a failed start back from an engine's own processes.

vLLM logs the cause there, and tells the worker only to "see root cause above".
"""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from headrace.base.errors import EngineDead, HeadraceError
from headrace.workers.lifetime import follow_parent

_VARIABLE = "HEADRACE_START_ERRORS"


def describe(error: BaseException) -> str:
    return error.message if isinstance(error, HeadraceError) else f"{type(error).__name__}: {error}"


@contextmanager
def with_root_cause() -> Iterator[None]:
    """Wrap an engine's start, so that an error which one of its processes has logged is raised here."""
    with tempfile.NamedTemporaryFile("r") as errors:
        os.environ[_VARIABLE] = errors.name
        try:
            yield
        except Exception as error:
            if cause := errors.readline().strip():
                raise EngineDead(cause) from error
            raise


def as_engines_process() -> None:
    """Call this in each of the engine's processes, so that none outlives a killed worker or fails without a word."""
    follow_parent()
    # vLLM's records do not reach the root logger's handlers, but every record comes from this factory.
    make_record = logging.getLogRecordFactory()

    def make_and_report(*arguments: object, **more: object) -> logging.LogRecord:
        record = make_record(*arguments, **more)
        if record.levelno >= logging.ERROR and record.exc_info:
            _, error, _ = record.exc_info
            if error:
                _report(error)
        return record

    logging.setLogRecordFactory(make_and_report)


def _report(error: BaseException) -> None:
    """Once the engine has started, the file is gone and nothing is written."""
    with suppress(OSError, KeyError), os.fdopen(os.open(os.environ[_VARIABLE], os.O_WRONLY | os.O_APPEND), "w") as file:
        print(f"{type(error).__name__}:", *str(error).split(), file=file)
