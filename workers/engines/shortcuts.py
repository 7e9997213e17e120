"""Lets a shortcut answer rows only while it is known to give what the engine's usual way would."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Mapping
from typing import TypeVar

import msgspec

from headrace.base.errors import EngineDead
from headrace.jobs.endpoints import Body
from headrace.jobs.records import Reply
from headrace.storage.postgres.worker_rows import ShortcutState, ShortcutStatus
from headrace.workers.engines.protocol import Disproved, Engine, Offer, Shortcut, Unsuitable

# A bad row can kill two engines before its shard runs alone and without shortcuts, so this is one more.
_DEATHS_TO_FAIL = 3
_ERRORS_TO_FAIL = 10
_USUAL = "the usual way"

T = TypeVar("T")
log = logging.getLogger(__name__)


class ProbeKilledEngine(EngineDead):
    """The next engine will start without that shortcut."""


class Shortcuts:
    def __init__(self, switches: Mapping[str, bool], deaths: Mapping[str, int]) -> None:
        """`deaths` counts this worker's earlier engines that died under each shortcut."""
        # Other threads read this dict, so it is replaced and never changed in place.
        self.standings: dict[str, ShortcutStatus] = {}
        self._switches = switches
        self._deaths = Counter(deaths)
        self._on: list[tuple[Offer, Shortcut]] = []
        self._marks: dict[str, Body] = {}
        self._errors: Counter[str] = Counter()
        self._in_flight: Counter[str] = Counter()
        self._died_under: set[str] = set()

    async def prove(self, engine: Engine, seconds: float) -> None:
        """Try each of a started engine's shortcuts, or raise ProbeKilledEngine."""
        self._engine = engine
        for offer in engine.shortcuts():
            if not self._switches.get(offer.name, True):
                self._set(offer, "off", f"The model's settings have shortcuts.{offer.name} = false.")
            elif self._deaths[offer.name] >= _DEATHS_TO_FAIL:
                self._set(offer, "failed", "The engine died or hung under it.")
            else:
                await self._try(offer, seconds)

    async def _try(self, offer: Offer, seconds: float) -> None:
        deadline = asyncio.timeout(seconds)
        try:
            shortcut = offer.make(*(proved for other, proved in self._on if other.name == offer.beside))
            async with deadline:
                for body in shortcut.probes():
                    await self._compare(offer, shortcut, body)
                if offer.start:
                    await offer.start()
        except Unsuitable as reason:
            self._set(offer, "off", str(reason))
        except Disproved as reason:
            self._set(offer, "failed", str(reason))
        except Exception as error:
            if deadline.expired() or self._engine.progress().dead:
                self._deaths[offer.name] = _DEATHS_TO_FAIL
                raise ProbeKilledEngine(f"The engine died or hung on a probe of the {offer.name} shortcut.") from error
            self._set(offer, "failed", f"It raised {type(error).__name__}: {error}"[:500])
        else:
            if offer.mark or offer.start:
                self._marks[offer.name] = offer.mark or {}
            else:
                self._on.append((offer, shortcut))
            self._set(offer, "on")

    async def _compare(self, offer: Offer, shortcut: Shortcut, body: Body) -> None:
        # One at a time, since arithmetic depends a little on what shares a batch.
        usual = await self._engine.answer(offer.endpoint, body | offer.to_usual)
        if not usual.ok:
            # An engine may answer a request that is cancelled at the deadline, and not raise.
            task = asyncio.current_task()
            if task and task.cancelling():
                raise asyncio.CancelledError
            raise Unsuitable(f"The engine's usual way refuses its probe. {usual.message}"[:500])
        quick = await shortcut.answer(body)
        if quick is None or not quick.ok:
            raise Disproved("It did not answer its own probe.")
        ours, theirs = (msgspec.json.decode(reply.body) for reply in (quick, usual))
        if ours["usage"]["prompt_tokens"] != theirs["usage"]["prompt_tokens"]:
            raise Disproved("It read a probe's prompt differently from the engine's usual way.")
        if not shortcut.agrees(ours, theirs):
            raise Disproved("It answered a probe differently from the engine's usual way.")

    async def answer(self, endpoint: str, body: Body) -> Reply:
        """Answer by the first shortcut that takes the row, and otherwise the usual way."""
        for mark in self._marks.values():
            # A row's own fields win over the mark's.
            body = mark | body
        raised: list[tuple[Offer, Exception]] = []
        for offer, shortcut in self._on:
            if offer.endpoint != endpoint:
                continue
            try:
                if reply := await self._tracked(offer.name, shortcut.answer(body)):
                    self._errors[offer.name] = 0
                    return reply
            except Disproved as reason:
                self._switch_off(offer, str(reason))
            except Exception as error:
                raised.append((offer, error))
        reply = await self._tracked(_USUAL, self._engine.answer(endpoint, body))
        # A row that the usual way refuses too is no fault of a shortcut's.
        if reply.ok:
            for offer, fault in raised:
                self._errors[offer.name] += 1
                if self._errors[offer.name] >= _ERRORS_TO_FAIL:
                    # The error's message might quote a row.
                    self._switch_off(offer, f"It raised {type(fault).__name__} on {_ERRORS_TO_FAIL} rows running.")
        return reply

    async def _tracked(self, way: str, answering: Awaitable[T]) -> T:
        self._in_flight[way] += 1
        try:
            return await answering
        except Exception:
            if self._engine.progress().dead:
                self._died_under.add(way)
            raise
        finally:
            self._in_flight[way] -= 1

    def _switch_off(self, offer: Offer, reason: str) -> None:
        if self.standings[offer.name]["state"] == "on":
            self._on = [(other, shortcut) for other, shortcut in self._on if other is not offer]
            self._set(offer, "failed", reason)

    def deaths(self) -> dict[str, int]:
        """The counts to start the next engine with, after this engine's death."""
        running = self._died_under | {way for way, rows in list(self._in_flight.items()) if rows}
        if not running:
            # No shortcut was at work, so a row killed this engine, and may have killed the earlier engines too.
            return {name: count for name, count in self._deaths.items() if count >= _DEATHS_TO_FAIL}
        return self._deaths + Counter((running | self._marks.keys()) - {_USUAL})

    def _set(self, offer: Offer, state: ShortcutState, reason: str | None = None) -> None:
        self.standings = {**self.standings, offer.name: {"state": state, "reason": reason}}
        if state == "failed":
            log.warning("The %s shortcut is switched off, and its rows go the usual way. %s", offer.name, reason)
