"""Estimates the size of some prompts' tree of prefixes, which is the least that an engine could compute for them.

A node is a block of text and all that comes before it. A sketch keeps the smallest hashes of the nodes. The more nodes
there are, the smaller those hashes (the "k minimum values" estimate), and two sketches merge into that of both trees.
"""

import numpy as np
import numpy.typing as npt

# A few tokens. Only whole blocks count, which makes up for those in which two prompts part.
BLOCK_BYTES = 16
# The estimate's standard error is one over the square root of this.
_KEPT = 2048
# The rest of a longer prompt is left out, which can only make the estimate too low.
_MOST_BYTES = 2**20
_HASH = np.dtype("<u8")
_ODD = np.uint64(0x9E3779B97F4A7C15)

_Hashes = npt.NDArray[np.uint64]


def sketch(texts: list[bytes]) -> bytes:
    blocks = np.fromiter(map(len, texts), np.int64).clip(max=_MOST_BYTES) // BLOCK_BYTES
    whole = b"".join([text[:end] for text, end in zip(texts, (blocks * BLOCK_BYTES).tolist(), strict=True)])
    words = np.frombuffer(whole, _HASH).reshape(-1, BLOCK_BYTES // _HASH.itemsize)
    firsts = np.repeat(blocks.cumsum() - blocks, blocks)
    hashes = (np.arange(len(words)) - firsts).astype(_HASH)
    for column in words.T:
        hashes = _mixed(hashes) ^ column
    hashes = _mixed(_mixed(hashes))
    # A running sum, less its value where the text began, covers a block and all before it.
    sums = hashes.cumsum()
    return _smallest(_mixed(sums - (sums - hashes)[firsts]))


def merged(one: bytes, other: bytes) -> bytes:
    return _smallest(np.frombuffer(one + other, _HASH))


def nodes_in(sketched: bytes) -> float:
    hashes = np.frombuffer(sketched, _HASH)
    return len(hashes) if len(hashes) < _KEPT else (_KEPT - 1) * 2**64 / int(hashes[-1])


def _mixed(hashes: _Hashes) -> _Hashes:
    hashes = hashes * _ODD
    return hashes ^ (hashes >> np.uint64(32))


def _smallest(hashes: _Hashes) -> bytes:
    ordered = np.sort(hashes)
    is_new = np.ones(len(ordered), bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_new][:_KEPT].astype(_HASH).tobytes()
