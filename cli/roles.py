"""Starting the service, or one role of it."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from headrace.base.errors import Misconfigured
from headrace.base.logs import start_logging
from headrace.base.settings import ModelSettings, Settings, load_settings
from headrace.cli.display import show, tell
from headrace.workers.interpreter import calm_gc

if TYPE_CHECKING:
    from headrace.storage.services import Services

_NO_MODEL = "Name a model with --model, or list models in headrace.toml."
_API_CONNECTIONS = 10
_COORDINATOR_CONNECTIONS = 7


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


def interrupt_on_sigterm() -> None:
    """Let a command that runs a stack stop it in order."""

    def interrupt(*_: object) -> NoReturn:
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)  # A second signal must not cut the shutdown short.
        raise KeyboardInterrupt

    numbers = [signal.SIGTERM, signal.SIGINT]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)
    for number in numbers:
        signal.signal(number, interrupt)


def up(models: list[str] | None, folder: Path, host: str, port: int, workers: int | None) -> None:
    from headrace.local.stack.stack import running_stack

    settings = with_models(load_settings(), models)
    if not settings.models:
        raise Misconfigured(_NO_MODEL)
    interrupt_on_sigterm()
    try:
        with running_stack(settings, folder, workers=workers, host=host, port=port, tell=tell) as stack:
            show(f"Headrace is serving {', '.join(settings.models)}. Ctrl-C stops it.")
            show(f"  Status page:  {stack.url}/#signin={_sign_in_token(stack.env)}")
            show(f"  OpenAI base:  {stack.url}/v1 (for Anthropic's SDK, leave out /v1)")
            show(f"  Key and URL:  set -a; . {folder.absolute() / 'env'}; set +a")
            show(f"  Logs:         {folder.absolute() / 'logs'}")
            while True:
                stack.supervise(tell)
                for line in stack.news():
                    tell(line)
                time.sleep(0.25)
    except KeyboardInterrupt:
        tell("Stopped. Unfinished jobs go on at the next start.")


def tethered(models: list[str], caller: int) -> None:
    from headrace.local.stack.tethered import serve

    settings = with_models(load_settings(), models)
    interrupt_on_sigterm()
    with suppress(KeyboardInterrupt):
        serve(settings, caller, tell)


def _sign_in_token(env: dict[str, str]) -> str:
    """A session, and not the key: this output may end up in a log."""
    from headrace.storage.postgres import keys
    from headrace.storage.postgres.database import Database

    db = Database(env["HEADRACE_DATABASE_URL"], 1)
    try:
        return keys.open_session(db, keys.digest(env["HEADRACE_API_KEY"]))
    finally:
        db.close()


def _services(role: str, connections: int) -> "Services":
    from headrace.storage.services import Services
    from headrace.storage.startup import wait_until_usable

    start_logging(role)
    services = Services.of(load_settings(), connections)
    wait_until_usable(services)
    return services


def api(host: str, port: int) -> None:
    from headrace.api.app import serve

    serve(_services("api", _API_CONNECTIONS), host, port)


def coordinator() -> NoReturn:
    calm_gc()
    from headrace.workers.coordinator.coordinator import Coordinator

    Coordinator(_services("coordinator", _COORDINATOR_CONNECTIONS)).run()
    os._exit(0)  # A plan that is under way would hold up a normal exit.


def worker(name: str | None = None, *others: str) -> NoReturn:
    from headrace.local.install.engine import worker_command

    settings = with_models(load_settings(), [name, *others] if name else None)
    if not settings.models:
        raise Misconfigured(_NO_MODEL)
    (name, model), *rest = settings.bases().items()
    command, env = worker_command(name, model, dict(rest))
    os.execve(command[0], command, {**os.environ, **settings.variables(), **env})


def migrate(take_bucket: bool) -> None:
    from headrace.storage.services import Services
    from headrace.storage.startup import prepare

    prepare(Services.of(load_settings(), 1), take_bucket=take_bucket)
