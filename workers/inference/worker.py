"""A worker: what outlasts an engine's session. It has the loop, the leases, the heartbeat and the tickets."""

import signal
from collections.abc import Callable, Mapping

import uvloop

from headrace.storage.services import Services
from headrace.storage.tickets import COORDINATOR, model_queue
from headrace.workers.consumer import consume, in_background
from headrace.workers.inference.feeder import Feeder
from headrace.workers.inference.heartbeat import Heartbeat
from headrace.workers.inference.leases import Leases
from headrace.workers.inference.session import Ending, EngineSession
from headrace.workers.interpreter import calm_gc

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Worker:
    def __init__(
        self, services: Services, model: str, shortcut_deaths: Mapping[str, int], name: tuple[str, int] | None = None
    ) -> None:
        self._services = services
        self._loop = uvloop.new_event_loop()
        self.leases = Leases(services)
        self.heartbeat = Heartbeat(services.settings, self.leases, name)
        self.session = EngineSession(services, self._loop, self.leases, self.heartbeat, model, shortcut_deaths)

    def run(self, on_loaded: Callable[[], object] = bool) -> Ending:
        def on_ready(feeder: Feeder) -> None:
            on_loaded()
            self._take_tickets(feeder)

        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: self.stop())
        in_background("heartbeat", self.heartbeat.run)
        in_background("engine", self._loop.run_forever)
        return self.session.run(on_ready)

    def stop(self) -> None:
        self.heartbeat.goes_on = False
        self.session.stop()

    def _take_tickets(self, feeder: Feeder) -> None:
        calm_gc()
        queues = list(map(model_queue, [feeder.model, *feeder.adapters]))
        consume(self._services.settings.required("redis_url"), queues, 1, feeder.feed)
        self._services.tickets.offer(queues[0])
        # A job that reuses answers may have waited to hear this revision.
        self._services.tickets.offer(COORDINATOR)
