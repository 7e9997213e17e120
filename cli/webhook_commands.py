"""The commands that manage webhooks, and show their deliveries."""

from itertools import islice
from typing import Annotated, Any

import typer
from typer import Argument, Option

from headrace.cli import display, options
from headrace.cli.connecting import connect
from headrace.cli.display import Exit

app = typer.Typer(help="Have a server of yours told when a job ends.", no_args_is_help=True)

EndpointId = Annotated[str, Argument(metavar="ENDPOINT", help="A webhook endpoint's id.")]
Name = Annotated[str | None, Option(help="A name for it.")]
Events = Annotated[
    list[str] | None, Option("--event", metavar="TYPE", help="An event that it gets, such as job.failed. Repeat it.")
]


def _show_secret(endpoint: dict[str, Any], as_json: bool) -> None:
    if as_json:
        display.show_json(endpoint)
    else:
        display.tell(f"This is the secret of {endpoint['id']}. Keep it now: it is not shown again.")
        print(endpoint["signing_secret"])


def _show_endpoints(endpoints: list[dict[str, Any]], reply: object, as_json: bool) -> None:
    rows = [(each["id"], each["owner"], each["name"], each["url"], ",".join(each["event_types"])) for each in endpoints]
    display.show_list(reply, as_json, ("ID", "OWNER", "NAME", "URL", "EVENTS"), rows)


@app.command()
def create(
    url: Annotated[str, Argument(help="Where events are sent. Its host must be in webhook_hosts.")],
    name: Name = None,
    events: Events = None,
    as_json: options.AsJson = False,
) -> None:
    """Make an endpoint, and print its secret. With no --event, it gets them all."""
    _show_secret(connect().webhooks.create(url, name=name, event_types=events), as_json)


@app.command("list")
def list_endpoints(as_json: options.AsJson = False) -> None:
    """List endpoints, newest first."""
    found = list(connect().webhooks.list())
    _show_endpoints(found, found, as_json)


@app.command()
def update(
    endpoint_id: EndpointId,
    url: Annotated[str | None, Option(help="A new address. Events that are waiting go there at once.")] = None,
    name: Name = None,
    events: Events = None,
    as_json: options.AsJson = False,
) -> None:
    """Change an endpoint."""
    endpoint = connect().webhooks.update(endpoint_id, url=url, name=name, event_types=events)
    _show_endpoints([endpoint], endpoint, as_json)


@app.command()
def delete(endpoint_id: EndpointId) -> None:
    """Delete an endpoint, and the events that wait for it."""
    connect().webhooks.delete(endpoint_id)


@app.command()
def rotate_secret(
    endpoint_id: EndpointId,
    keep_old: Annotated[bool, Option("--keep-old", help="Sign with the old one too, for 24 hours.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Make a new secret, and print it."""
    _show_secret(connect().webhooks.rotate_secret(endpoint_id, keep_old=keep_old), as_json)


@app.command()
def test(
    endpoint_id: EndpointId,
    event: Annotated[str | None, Option(metavar="TYPE", help="Default: the endpoint's first.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Send a sample event. If the receiver takes it, events that are waiting follow at once."""
    result = connect().webhooks.test(endpoint_id, event)
    if as_json:
        display.show_json(result)
    else:
        display.show(f"The receiver answered {result['status_code']} to a sample {result['event_type']}.")
    if not 200 <= result["status_code"] < 300:
        raise typer.Exit(Exit.FAILED)


@app.command()
def deliveries(
    endpoint_id: Annotated[str | None, Argument(metavar="[ENDPOINT]", help="Default: all of yours.")] = None,
    job: Annotated[str | None, Option(help="Only this job's or batch's.")] = None,
    status: Annotated[str | None, Option(help="pending, delivered or failed.")] = None,
    limit: Annotated[int, Option(min=1, help="The most deliveries to list.")] = 20,
    as_json: options.AsJson = False,
) -> None:
    """List recent deliveries, and why any failed."""
    found = list(islice(connect().webhooks.deliveries(endpoint_id, job_id=job, status=status), limit))
    rows = [
        (
            display.local_time(each["created_at"], "seconds"),
            each["event_type"],
            each["job_id"],
            each["endpoint_id"],
            each["status"],
            str(each["attempts"]),
            display.local_time(each["next_attempt_at"], "seconds"),
            each["last_error"],
        )
        for each in found
    ]
    header = ("CREATED", "EVENT", "JOB", "ENDPOINT", "STATUS", "TRIES", "NEXT TRY", "LAST ERROR")
    display.show_list(found, as_json, header, rows)
