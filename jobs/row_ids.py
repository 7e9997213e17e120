"""A table's row is identified by its number, so its id is free to carry what planning knew of the row.

The id goes wherever the row's answer goes, so an answer can be graded with no look at the table. It is `t` if the
prompt was truncated, followed by the row's `Gold` as JSON if the row is scored. Ids are stored.
"""

import msgspec

TRUNCATED = b"t"


class Gold(msgspec.Struct, array_like=True, gc=False):
    # The right answer for each of the job's `Parts`, or None for a part that is not scored.
    parts: tuple[str | None, ...]
    # Calibration answers the row with a fit that has not seen this fold.
    fold: int = 0


_decode = msgspec.json.Decoder(Gold).decode


def of_gold(gold: Gold) -> bytes:
    return msgspec.json.encode(gold)


def is_truncated(row_id: bytes) -> bool:
    return row_id[:1] == TRUNCATED


def has_gold(row_id: bytes) -> bool:
    return len(row_id) > len(TRUNCATED)


def gold_in(row_id: bytes) -> Gold | None:
    return _decode(row_id.removeprefix(TRUNCATED)) if has_gold(row_id) else None
