"""The little of a reply that is counted. Decoding only this is far quicker than decoding all."""

import msgspec


class Details(msgspec.Struct, gc=False):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class Usage(msgspec.Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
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
