"""The commands that set up and check a machine, list workers, and manage API keys."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from headrace.cli import display, options
from headrace.cli.connecting import connect
from headrace.cli.display import Exit
from headrace.local.home import borrow_local_service

if TYPE_CHECKING:
    from headrace.storage.postgres.database import Database

app = typer.Typer()
keys_app = typer.Typer(help="Create, list and revoke API keys.", no_args_is_help=True)
app.add_typer(keys_app, name="keys")


@app.command()
def setup(
    vllm_version: Annotated[
        str | None, Option(metavar="VERSION", help="Another supported vLLM. Default: the newest, or the installed one.")
    ] = None,
    gpu: Annotated[
        bool | None, Option("--gpu/--cpu", help="The build to install. Default: the one that suits this machine.")
    ] = None,
) -> None:
    """Install the right vLLM for this machine, once it has what that needs."""
    from headrace.local.install.builds import build_of
    from headrace.local.install.setup import set_up

    python = set_up(vllm_version, gpu, display.tell)
    print(f"vLLM is installed for {python}")
    if build := build_of(python):
        print(f"It is {build}.")


@app.command()
def fetch(
    model: options.Models = None,
    config: options.Config = None,
    vllm: options.Vllm = None,
) -> None:
    """Download the servers and the models now, so that a later run needs no network."""
    from headrace.cli.roles import serving_settings
    from headrace.local.install.builds import build_of
    from headrace.local.install.engine import launcher
    from headrace.local.install.programs import server_programs
    from headrace.storage.hub import prefetch

    settings = serving_settings(model, options.vllm_options(vllm))
    if any(each.engine == "vllm" for each in settings.bases().values()):
        python = Path(launcher()[0])
        display.show(f"{build_of(python) or 'vLLM'} is installed for {python}")
    display.show(f"Postgres, Redis and Garage are in {server_programs()}")
    for each in settings.models.values():
        for source, folder in prefetch.fetch(each):
            display.show(f"{source} is in {folder}")


@app.command()
def doctor(
    config: options.Config = None,
    as_json: options.AsJson = False,
    load: Annotated[
        list[str] | None,
        Option(metavar="MODEL", help="Check this machine alone: load this model, and run its shortcuts' probes."),
    ] = None,
    vllm: options.Vllm = None,
) -> None:
    """Check the database, Redis, S3, the engine, the GPUs and the models."""
    from headrace.base.settings import load_settings
    from headrace.cli.doctor import examine, examine_loading
    from headrace.cli.roles import serving_settings, with_vllm

    borrow_local_service(unless_set="HEADRACE_DATABASE_URL")
    if load:
        checks = examine_loading(serving_settings(load, options.vllm_options(vllm)))
    else:
        checks = examine(with_vllm(load_settings(), options.vllm_options(vllm)))
    findings = []
    for finding in checks:
        findings.append(finding)
        if not as_json:
            display.show(str(finding))
    if as_json:
        display.show_json([finding._asdict() for finding in findings])
    raise typer.Exit(Exit.OK if all(finding.ok for finding in findings) else Exit.FAILED)


@app.command()
def workers(as_json: options.AsJson = False) -> None:
    """List the workers of the last hour, and the jobs that each is running."""
    found = connect().request("GET", "/workers")["data"]
    rows = [(each["id"], each["host"], each["model"], each["state"], _jobs_of(each)) for each in found]
    display.show_list(found, as_json, ("ID", "HOST", "MODEL", "STATE", "JOBS"), rows)


def _jobs_of(worker: dict[str, Any]) -> str:
    jobs = [f"{job['id']} ({job['name']})" if job["name"] else job["id"] for job in worker["jobs"]]
    others = [f"{worker['other_jobs']} of other owners"] if worker["other_jobs"] else []
    return ", ".join([*jobs, *others])


def _database() -> "Database":
    from headrace.base.settings import load_settings
    from headrace.storage.postgres import schema
    from headrace.storage.postgres.database import Database

    borrow_local_service(unless_set="HEADRACE_DATABASE_URL")
    db = Database(load_settings().required("database_url"), 1)
    schema.check(db)
    return db


@keys_app.command("create")
def create_key(
    owner: Annotated[str, Argument(help="Whose key it is. An owner's keys share their files and jobs.")],
    admin: Annotated[bool, Option("--admin", help="The key sees every owner's files and jobs.")] = False,
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """Make a key, and print it. It cannot be shown again."""
    from headrace.storage.postgres import keys

    key_id, secret = keys.create(_database(), owner, admin=admin)
    if as_json:
        display.show_json({"id": key_id, "owner": owner, "admin": admin, "key": secret})
    else:
        display.tell(f"Made {key_id} for {owner}. Keep the key now: only its digest is stored.")
        print(secret)


@keys_app.command("list")
def list_keys(config: options.Config = None, as_json: options.AsJson = False) -> None:
    """List keys by id and owner."""
    from headrace.storage.postgres import keys

    rows = [
        {
            **key._asdict(),
            "created_at": f"{key.created_at:%Y-%m-%d}",
            "revoked_at": key.revoked_at and f"{key.revoked_at:%Y-%m-%d}",
        }
        for key in keys.listed(_database())
    ]
    cells = [(row["id"], row["owner"], row["admin"] and "yes", row["created_at"], row["revoked_at"]) for row in rows]
    display.show_list(rows, as_json, ("ID", "OWNER", "ADMIN", "CREATED", "REVOKED"), cells)


@keys_app.command("revoke")
def revoke_key(key_id: Annotated[str, Argument(metavar="ID")], config: options.Config = None) -> None:
    """Stop a key from working, at once. Its owner's jobs stay."""
    from headrace.storage.postgres import keys

    keys.revoke(_database(), key_id)
    print(f"Revoked {key_id}.")
