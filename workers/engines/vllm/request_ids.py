"""The ids of the requests that Headrace itself makes of vLLM."""

import random

# The system's own randomness costs a call to the kernel for each row, and an id is no secret.
_RANDOM = random.Random()


def new_request_id(prefix: str) -> str:
    return f"{prefix}{_RANDOM.getrandbits(64):016x}"
