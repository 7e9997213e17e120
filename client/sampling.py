"""Which rows a sample drew. This repeats the service's draw, which `formats/tables/sampling.py` explains."""

import hashlib
import struct

_BLOCK_ROWS = 4096
_BLOCK = struct.Struct(f"<{_BLOCK_ROWS}Q")


def drawn_rows(total: int, size: int, seed: int) -> list[int]:
    """The positions, from 0 and in order, of a sample of `size` among `total` rows."""
    drawn: list[int] = []
    for block, start in reversed(list(enumerate(range(0, total, _BLOCK_ROWS)))):
        numbers = _BLOCK.unpack(hashlib.shake_128(struct.pack("<QQ", seed, block)).digest(_BLOCK.size))
        for row in reversed(range(start, min(start + _BLOCK_ROWS, total))):
            if numbers[row - start] % (row + 1) < size - len(drawn):
                drawn.append(row)
    return drawn[::-1]
