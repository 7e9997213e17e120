"""A worker: what outlasts an engine's session. It has the loop, the leases, the heartbeat and the tickets."""

import signal
from collections.abc import Mapping

import uvloop

from headrace.storage.services import Services
from headrace.storage.tickets import model_queue
from headrace.workers.consumer import consume, in_background
from headrace.workers.inference.feeder import Feeder
from headrace.workers.inference.heartbeat import Heartbeat
from headrace.workers.inference.leases import Leases
from headrace.workers.inference.session import Ending, EngineSession
from headrace.workers.interpreter import calm_gc


class Worker:
    def __init__(self, services: Services, model: str, shortcut_deaths: Mapping[str, int]) -> None:
        self._services = services
        self._loop = uvloop.new_event_loop()
        leases = Leases(services)
        self._heartbeat = Heartbeat(services.settings, leases)
        self.session = EngineSession(services, self._loop, leases, self._heartbeat, model, shortcut_deaths)

    def run(self) -> Ending:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.session.stop())
        in_background("heartbeat", self._heartbeat.run)
        in_background("engine", self._loop.run_forever)
        return self.session.run(self._take_tickets)

    def _take_tickets(self, feeder: Feeder) -> None:
        calm_gc()
        queue = model_queue(feeder.model)
        consume(self._services.settings.required("redis_url"), queue, 1, feeder.feed)
        self._services.tickets.offer(queue)
