"""What a reply says, in the terms of a table's columns."""

from typing import Any

import msgspec

from headrace.jobs.records import Reply


def error_text(reply: Reply) -> str:
    return f"{reply.cause}: {reply.message}"


def samples(body: dict[str, Any]) -> list[tuple[str | None, str | None]]:
    """The text and the finish reason of each sample in a generation's reply."""
    if "output" in body:
        parts = [part for item in body["output"] if item.get("type") == "message" for part in item["content"]]
        reason = "length" if body.get("status") == "incomplete" else "stop"
        return [("".join(part.get("text", "") for part in parts), reason)]
    return [(_text(choice), choice.get("finish_reason")) for choice in body.get("choices", [])]


def _text(choice: dict[str, Any]) -> str | None:
    message = choice.get("message") or {}
    text: str | None = choice.get("text", message.get("content"))
    return msgspec.json.encode(message["tool_calls"]).decode() if not text and message.get("tool_calls") else text


def summary(reply: Reply) -> tuple[Any, Any, str | None]:
    """The output, finish reason and error of any endpoint's reply. Several samples make lists."""
    if not reply.ok:
        return None, None, error_text(reply)
    body = msgspec.json.decode(reply.body)
    found = [(item["embedding"], None) for item in body["data"]] if "data" in body else samples(body)
    if len(found) == 1:
        return found[0][0], found[0][1], None
    return [text for text, _ in found], [reason for _, reason in found], None
