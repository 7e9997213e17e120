"""The ids of the requests that Headrace itself makes of vLLM."""

import os
import random

# The system's own randomness costs a call to the kernel for each row, and an id is no secret.
_RANDOM = random.Random()
os.register_at_fork(after_in_child=_RANDOM.seed)


def new_request_id(prefix: str) -> str:
    return f"{prefix}{_RANDOM.getrandbits(64):016x}"
