"""The vLLM engine. Only `compat` imports vLLM, so a module that does not use `compat` can be imported without it."""

from importlib import import_module


def __getattr__(name: str) -> object:
    if name == "VllmEngine":
        return import_module(f"{__name__}.engine").VllmEngine
    raise AttributeError(name)
