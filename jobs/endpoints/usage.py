"""The fields of a reply that a tally needs. Decoding only these is far quicker than decoding the whole reply."""

from typing import Annotated

import msgspec

# A reply may claim any count, and the bounds keep the sums in Postgres from overflowing.
Tokens = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
# An estimate, for where no tokenizer or reply gives a count.
BYTES_PER_TOKEN = 4


class Details(msgspec.Struct, gc=False):
    cached_tokens: Tokens | None = None
    reasoning_tokens: Tokens | None = None


class Usage(msgspec.Struct, gc=False):
    prompt_tokens: Tokens | None = None
    completion_tokens: Tokens | None = None
    prompt_tokens_details: Details | None = None
    completion_tokens_details: Details | None = None


class _Choice(msgspec.Struct, gc=False):
    finish_reason: str | None = None


_CUT_OFF = _Choice("length")


class Summary(msgspec.Struct, gc=False):
    usage: Usage | None = None
    choices: list[_Choice] = []

    @property
    def cut_off(self) -> bool:
        return _CUT_OFF in self.choices
