"""Puts its owner's salt on each request as it leaves for vLLM's core.

Every request leaves by this one call. A `cache_salt` in the body would not do: transcriptions have no such field,
and some handlers lose it.
"""

from dataclasses import replace
from typing import Any

from headrace.workers.engines.owners import Salts


def install(llm: Any, salts: Salts) -> None:
    send = llm.engine_core.add_request_async

    def send_salted(request: Any) -> Any:
        salt = request.cache_salt = salts.current()
        if features := request.mm_features:
            # The cache of encoders' outputs knows nothing of salts.
            request.mm_features = [replace(each, identifier=f"{salt}:{each.identifier}") for each in features]
        return send(request)

    llm.engine_core.add_request_async = send_salted
