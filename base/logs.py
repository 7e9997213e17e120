"""Structured logs: one JSON object a line, carrying ids and never users' text."""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime

_FIELDS = ("job", "shard", "worker", "model")


class _JsonFormatter(logging.Formatter):
    def __init__(self, role: str) -> None:
        super().__init__()
        self._role = role

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "role": self._role,
            "message": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name in _FIELDS},
        }
        if record.exc_info and (error := record.exc_info[1]):
            # The exception's message is left out, since it may quote a prompt.
            entry["error"] = type(error).__name__
            entry["stack"] = [f"{f.filename}:{f.lineno} {f.name}" for f in traceback.extract_tb(error.__traceback__)]
        return json.dumps(entry)


def start_logging(role: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter(role))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("headrace").setLevel(logging.INFO)
