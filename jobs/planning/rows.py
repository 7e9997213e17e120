"""A request as the planner sorts it: its prompt, and the rest."""

import msgspec

from headrace.base.errors import BadRow
from headrace.formats import jsontext
from headrace.jobs.endpoints import Body, Endpoint
from headrace.jobs.planning import ordering

# This placeholder stands for the prompt in the rest of a request. No JSON text has this byte.
_HOLE = b"\0"
_RAW_HOLE = msgspec.Raw(_HOLE)


class Row(msgspec.Struct, array_like=True, gc=False):
    """`text` is what the model reads: `lead` bytes, and then the prompt."""

    text: bytes
    rest: bytes
    number: int
    id: bytes
    lead: int
    foldable: bool
    sampler: int
    output_tokens: int

    def size(self) -> int:
        return len(self.text) + len(self.rest) + len(self.id)

    def request(self) -> bytes:
        return self.rest.replace(_HOLE, self.text[self.lead :])


class Splitter:
    """Most requests differ from the one before only in their prompt, so the rest is analysed only on a change."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._rest = b""

    def row(self, number: int, row_id: bytes, body: Body) -> Row:
        """Raises BadRow."""
        name = self._endpoint.prompt_name(body)
        settings = {**body, name: _RAW_HOLE} if name in body else body
        try:
            prompt, rest = msgspec.json.encode(body.get(name)), msgspec.json.encode(settings)
        except UnicodeEncodeError:
            raise BadRow(
                f"The request holds a lone surrogate, {jsontext.lone_surrogate(body)}: half of a character, "
                "left where text was cut. Remove it.",
                code="lone_surrogate",
            ) from None
        if rest != self._rest:
            self._analyse(settings)
            self._rest = rest
        text = self._lead + prompt
        return Row(text, self._rest, number, row_id, len(self._lead), self._foldable, self._sampler, self._tokens)

    def _analyse(self, settings: Body) -> None:
        self._lead = self._endpoint.lead(settings)
        self._foldable = self._endpoint.has_one_answer(settings)
        self._sampler = ordering.sampler_class(settings)
        self._tokens = self._endpoint.output_tokens(settings)
