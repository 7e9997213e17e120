"""What the commands that start a service, or a role of one, have in common."""

import signal
from collections.abc import Callable, Mapping
from typing import NoReturn

from headrace.base.errors import Misconfigured
from headrace.base.settings import ModelSettings, Settings, load_settings, vllm_name
from headrace.local.install.vllm_options import check_names
from headrace.workers.lifetime import STOP_SIGNALS


def with_models(settings: Settings, names: list[str] | None) -> Settings:
    """Settings with only the named models, and the bases of any adapters.

    A name that is not configured is a hub's name or a folder.
    """
    if not names:
        return settings
    known = settings.model_names()
    models = {}
    for name in names:
        if name in known:
            for each in filter(None, [known[name], settings.models[known[name]].base]):
                models[each] = settings.models[each].model_copy(deep=True)
        elif any(name in model.adapter_names() for model in settings.models.values()):
            raise Misconfigured(f"There is no model {name!r}. {settings.missing_model(name)}.")
        else:
            models[name] = ModelSettings(source=name)
    return settings.model_copy(update={"models": models})


def with_vllm(settings: Settings, options: Mapping[str, object], place: str = "--vllm") -> Settings:
    """Settings in which these options win over those of each model that is loaded here."""
    if not options:
        return settings
    given = {vllm_name(name): value for name, value in options.items()}
    check_names(given, place)
    local = {name: model for name, model in settings.bases().items() if model.engine != "openai"}
    if not local:
        raise Misconfigured(f"{place} is for a model that vLLM loads on this machine, and there is none.")
    changed = {name: model.model_copy(update={"vllm": model.vllm | given}) for name, model in local.items()}
    return settings.model_copy(update={"models": settings.models | changed})


def check_vllm_tables(settings: Settings) -> None:
    for name, model in settings.bases().items():
        if model.engine == "vllm":
            check_names(model.vllm, f"models.{name}.vllm")


def interrupt_on_sigterm() -> None:
    """Let a command that runs a stack stop it in order."""

    def interrupt(*_: object) -> NoReturn:
        ignore_interruptions()  # A second signal must not cut the shutdown short.
        raise KeyboardInterrupt

    _on_interruption(interrupt)


def ignore_interruptions() -> None:
    _on_interruption(signal.SIG_IGN)


def _on_interruption(handler: Callable[[int, object], None] | signal.Handlers) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, handler)


def serving_settings(names: list[str] | None, vllm: Mapping[str, object], place: str = "--vllm") -> Settings:
    settings = with_models(load_settings(), names)
    if not settings.models:
        raise Misconfigured("Name a model with --model, or list models in headrace.toml.")
    check_vllm_tables(settings)
    return with_vllm(settings, vllm, place)
