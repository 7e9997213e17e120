"""Imports the engine over an empty stand-in for vLLM, which lacks the names that are given as arguments.

It then tries each shortcut that is imported lazily, and prints their states as JSON.
"""

import asyncio
import json
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

from headrace.base.settings import ModelSettings, Settings
from headrace.workers.engines.shortcuts import Shortcuts


class _Module(ModuleType):
    __version__ = "0"

    def __getattr__(self, name):
        if name.startswith("__") or name in sys.argv[1:]:
            raise AttributeError(f"{self.__name__} has no {name}")
        return type(name, (), {"LLM_CLASS": None, "get_supported_archs": list})


class _Importer:
    def find_spec(self, name, *_):
        is_hollow = name.partition(".")[0] in ("vllm", "torch", "xgrammar")
        return ModuleSpec(name, self, is_package=True) if is_hollow else None

    def create_module(self, spec):
        return _Module(spec.name)

    def exec_module(self, module):
        pass


sys.meta_path.insert(0, _Importer())
settings = Settings(models={"model": ModelSettings(source="model")})
engine = import_module("headrace.workers.engines.vllm.engine").VllmEngine("model", settings)
engine._serving = SimpleNamespace(serves=bool)
engine.progress = lambda: SimpleNamespace(dead=False)
shortcuts = Shortcuts({"prefixes": False, "bulk": False, "first_token": False}, {})
asyncio.run(shortcuts.prove(engine, 10))
print(json.dumps({name: standing for name, standing in shortcuts.standings.items() if standing["state"] != "off"}))
