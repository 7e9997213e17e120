"""Has vLLM stop an answer that plainly repeats itself.

vLLM looks for a block of tokens that ends the answer several times over. A short loop also repeats as a long block, so
looking only for long blocks finds every loop, and spares honest repetition that ends sooner.
"""

from headrace.jobs.endpoints import Body

FIELD = "repetition_detection"
_REPEATS = 8
_SHORTEST_BLOCK = 256
# A search for blocks at least this long is run once in this many tokens.
_STRIDE = 32


def detection(context: int) -> Body:
    """Stops a loop after 2,048 to 4,096 tokens, or sooner in a context so short that the loop would fill it first."""
    shortest = min(_SHORTEST_BLOCK, context // (2 * _REPEATS))
    # Every shorter period has a multiple in this range.
    return {"min_pattern_size": shortest, "max_pattern_size": 2 * shortest, "min_count": _REPEATS}


def is_due(written: int, shortest_block: int) -> bool:
    """vLLM would try every block size after every token, in Python, between two steps of the model."""
    return shortest_block < _STRIDE or written % _STRIDE == 0
