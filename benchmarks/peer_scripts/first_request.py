"""A plugin of vLLM's, which notes when the engine got its first request, whoever drives it."""

import os
from pathlib import Path


def register():
    from vllm.v1.engine.core import EngineCore

    add = EngineCore.add_request

    def add_first(*arguments, **more):
        Path(os.environ["FIRST_REQUEST_FILE"]).touch()
        EngineCore.add_request = add
        return add(*arguments, **more)

    EngineCore.add_request = add_first
