"""Real vLLM, whose replies say when they came the usual way. A shortcut's reply is otherwise not to be told apart."""

import msgspec

from headrace.jobs.records import Reply
from headrace.workers.engines.vllm.engine import VllmEngine


class Telltale(VllmEngine):
    def _start_core(self, config):
        if name := config.scheduler_config.scheduler_cls:
            config.scheduler_config.scheduler_cls = f"tests.support.prefixes.telling.{name.rpartition('.')[2]}"
        super()._start_core(config)

    async def answer(self, endpoint, body):
        reply = await super().answer(endpoint, body)
        if not reply.ok:
            return reply
        said = msgspec.json.decode(reply.body)
        return Reply(reply.status, msgspec.json.encode(said | {"id": f"{said['id']}-usual"}))
