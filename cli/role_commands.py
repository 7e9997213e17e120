"""The commands that run the service, or one role of it."""

import json
import os
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from headrace.cli import options
from headrace.cli.display import show, tell
from headrace.local.home import default_data_dir

if TYPE_CHECKING:
    from headrace.storage.services import Services

app = typer.Typer()

_API_CONNECTIONS = 10
_COORDINATOR_CONNECTIONS = 7

Host = Annotated[str, Option(help="The address that the api listens on.")]
Port = Annotated[int, Option(min=0, max=65535, help="The api's port.")]


@app.command()
def up(
    model: options.Models = None,
    config: options.Config = None,
    vllm: options.Vllm = None,
    data_dir: Annotated[Path | None, Option(help="Where jobs, logs and the env file are kept.")] = None,
    host: Host = "127.0.0.1",
    port: Port = 8080,
    workers: Annotated[
        int | None,
        Option(min=0, help="Workers for each model, or for all if they take turns. Default: one a GPU, or one."),
    ] = None,
) -> None:
    """Run the whole service on this machine."""
    from headrace.cli.roles import interrupt_on_sigterm, serving_settings
    from headrace.local.stack.folders import locked
    from headrace.local.stack.stack import running_stack
    from headrace.storage.postgres import keys
    from headrace.storage.postgres.database import Database

    settings = serving_settings(model, options.vllm_options(vllm))
    folder = (data_dir or default_data_dir()).absolute()
    interrupt_on_sigterm()
    try:
        with locked(folder), running_stack(settings, folder, workers=workers, host=host, port=port, tell=tell) as stack:
            # The link holds a session, and not the key, since this output may end up in a log.
            with closing(Database(stack.database_url, 1)) as db:
                session = keys.open_session(db, keys.digest(stack.api_key))
            show(f"Headrace is serving {', '.join(settings.models)}. Ctrl-C stops it.")
            show(f"  Status page:  {stack.url}/#signin={session}")
            show(f"  OpenAI base:  {stack.url}/v1 (for Anthropic's SDK, leave out /v1)")
            show(f"  Key and URL:  set -a; . {folder / 'env'}; set +a")
            show(f"  Logs:         {folder / 'logs'}")
            while True:
                stack.supervise(tell)
                time.sleep(0.25)
    except KeyboardInterrupt:
        tell("Stopped. Unfinished jobs go on at the next start.")


@app.command("tethered", hidden=True)
def private_service(caller: int, models: list[str], folder: Path | None = None, in_turns: bool = False) -> None:
    """Run a private service for as long as the calling process. `Client.local` and `run` start this."""
    from headrace.cli.roles import interrupt_on_sigterm, serving_settings
    from headrace.client.private import VLLM_VARIABLE
    from headrace.local.stack.private import serve

    interrupt_on_sigterm()
    vllm = json.loads(os.environ.pop(VLLM_VARIABLE, "{}"))
    with suppress(KeyboardInterrupt):
        serve(serving_settings(models, vllm, "vllm"), caller, folder, vllm, tell, in_turns=in_turns)


def _services(role: str, connections: int) -> "Services":
    from headrace.base.logs import start_logging
    from headrace.base.settings import load_settings
    from headrace.storage.services import Services
    from headrace.storage.startup import wait_until_usable

    start_logging(role)
    services = Services.of(load_settings(), connections)
    wait_until_usable(services)
    return services


@app.command()
def api(config: options.Config = None, host: Host = "127.0.0.1", port: Port = 8080) -> None:
    """Run the REST API and the status page."""
    from headrace.api.app import serve
    from headrace.workers.interpreter import resume_gc

    services = _services("api", _API_CONNECTIONS)
    resume_gc()
    serve(services, host, port)


@app.command()
def coordinator(config: options.Config = None) -> None:
    """Plan and assemble jobs, and clean up."""
    from headrace.workers.coordinator.coordinator import Coordinator

    Coordinator(_services("coordinator", _COORDINATOR_CONNECTIONS)).run()
    os._exit(0)  # A plan that is under way would hold up a normal exit.


@app.command()
def worker(
    config: options.Config = None,
    model: options.Models = None,
    vllm: options.Vllm = None,
    exit_when_idle: Annotated[
        float | None, Option(min=1, metavar="SECONDS", help="Exit after this long with no work.")
    ] = None,
) -> None:
    """Run one engine at a time. Several models take turns."""
    from headrace.cli.roles import serving_settings
    from headrace.local.install.engine import worker_command

    if exit_when_idle:
        os.environ["HEADRACE_IDLE_EXIT_SECONDS"] = str(exit_when_idle)
    settings = serving_settings(model, options.vllm_options(vllm))
    command, env = worker_command(settings.bases())
    os.execve(command[0], command, {**os.environ, **settings.variables(), **env})


@app.command()
def migrate(
    config: options.Config = None,
    take_bucket: Annotated[
        bool, Option("--take-bucket", help="Mark the bucket as this database's, though it was another's.")
    ] = False,
) -> None:
    """Bring the database to this version's schema, and make the bucket."""
    from headrace.base.settings import load_settings
    from headrace.storage.services import Services
    from headrace.storage.startup import prepare

    prepare(Services.of(load_settings(), 1), take_bucket=take_bucket)
    print("The database and the bucket are ready.")
