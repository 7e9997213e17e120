"""A preview's prompts as text. What every row has is printed once."""

from itertools import takewhile
from typing import Any

_Message = dict[str, Any]


def describe_prompts(rows: list[dict[str, Any]], *, is_opened: bool) -> list[str]:
    """With `is_opened`, each row's last message is the opening of its answer."""
    chats = [row["messages"] for row in rows if row["messages"]]
    end = -1 if is_opened else None
    shared = _shared([chat[:end] for chat in chats])
    lines = []
    if shared:
        lines.append("\nEvery row below has these shared turns:" if shared.start else "\nEvery row below starts with:")
        lines += [_turn(chats[0][position]) for position in shared]
    for row in rows:
        lines.append(f"\nRow {row['row']}{' (truncated)' if row['truncated'] else ''}")
        for position, message in enumerate((row["messages"] or [])[:end]):
            if position not in shared:
                lines.append(_turn(message))
            elif position == shared.start > 0:
                lines.append("  (the shared turns)")
        if row["error"]:
            lines.append(f"  error: {row['error']}")
    if is_opened and chats:
        lines += ["\nEvery answer opens with these words, and the model goes on from them:", _turn(chats[0][-1])]
    return lines


def _shared(chats: list[list[_Message]]) -> range:
    """The first run of turns that all chats have. A system prompt ahead of it may differ by row."""
    if len(chats) < 2:
        return range(0)
    # A row keeps its last turn, even if every row has the same.
    is_same = [all(turn == turns[0] for turn in turns) for turns in zip(*(chat[:-1] for chat in chats), strict=False)]
    start = is_same.index(True) if any(is_same) else 0
    return range(start, start + len(list(takewhile(bool, is_same[start:]))))


def _turn(message: _Message) -> str:
    # Later lines are indented further, so that they cannot be taken for turns.
    first, *rest = f"  {message['role']}: {_readable(message.get('content'))}".split("\n")
    return "\n".join([first, *(line and f"    {line}" for line in rest)])


def _readable(content: object) -> str:
    match content:
        case [*parts] if all(isinstance(part, dict) for part in parts):
            return " ".join(map(_readable, parts))
        case {"type": "text", "text": text}:
            return str(text)
        case {"image_url": {"url": url}}:
            return f"[image {url}]"
    return str(content)
