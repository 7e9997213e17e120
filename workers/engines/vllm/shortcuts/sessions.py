"""A row as one of vLLM's streaming-input sessions: each turn adds some tokens, and samples one that is allowed."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import aclosing
from typing import NamedTuple

from headrace.workers.engines.vllm.compat import RequestOutput, RequestOutputKind, SamplingParams, StreamingInput
from headrace.workers.engines.vllm.serving import Serving, as_input


class NextTurn(NamedTuple):
    added: list[int]
    allowed: Iterable[int]


def token_of(output: RequestOutput) -> int:
    (sample,) = output.outputs
    if not sample.token_ids:
        raise RuntimeError(f"The turn ended with {sample.finish_reason}.")
    token: int = sample.token_ids[-1]
    return token


class Sampler(NamedTuple):
    """`params` sample one token."""

    serving: Serving
    params: SamplingParams
    request_id: str
    model: str

    async def take_only_turn(self, turn: NextTurn) -> RequestOutput:
        """A session costs twice as much to open and close."""
        outputs = self.serving.generate(as_input(turn.added), self.allowing(turn.allowed), self.request_id, self.model)
        (output,) = [output async for output in outputs]
        return output

    async def take_turns(self, first: NextTurn, after: Callable[[RequestOutput], NextTurn | None]) -> None:
        """Call this within a `SessionBudget`. vLLM drops each sampled token, so the next turn must add it."""
        coming: asyncio.Queue[NextTurn] = asyncio.Queue()
        coming.put_nowait(first)

        async def inputs() -> AsyncIterator[StreamingInput]:
            while True:
                turn = await coming.get()
                yield StreamingInput(as_input(turn.added), self.allowing(turn.allowed))

        outputs = self.serving.generate(inputs(), self.allowing(None), self.request_id, self.model)
        # Closing the outputs ends the session.
        async with aclosing(outputs):
            async for output in outputs:
                turn = after(output)
                if turn is None:
                    return
                coming.put_nowait(turn)

    def allowing(self, tokens: Iterable[int] | None) -> SamplingParams:
        params = self.params.clone()
        params.allowed_token_ids = None if tokens is None else list(tokens)
        params.output_kind = RequestOutputKind.DELTA
        return params
