"""The `headrace` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import io
import sys
from typing import Annotated

import typer

from headrace.base.errors import HeadraceError
from headrace.cli import (
    display,
    job_commands,
    result_commands,
    review_command,
    role_commands,
    service_commands,
    webhook_commands,
)
from headrace.cli.display import Exit
from headrace.workers.interpreter import calm_gc

app = typer.Typer(
    help="Batch inference for LLMs: OpenAI batches and plain tables, on vLLM.",
    epilog=(
        "Exit codes: 0 done; 1 refused or failed; 2 wrong usage; 3 completed, but some rows failed or were flagged; "
        "4 cancelled or expired; 5 the service or a dependency cannot be reached; 130 interrupted."
    ),
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.add_typer(job_commands.app)
app.add_typer(result_commands.app)
app.add_typer(review_command.app)
app.add_typer(webhook_commands.app, name="webhooks")
app.add_typer(role_commands.app)
app.add_typer(service_commands.app)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("headrace"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    calm_gc()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal's encoding may lack a character of users' text.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="headrace")
    except OSError as error:
        display.tell(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")
        sys.exit(Exit.FAILED)
    except Exception as error:
        from headrace.client import HeadraceError as ClientError

        if not isinstance(error, HeadraceError | ClientError):
            raise
        display.tell(f"Error: {error.message}")
        sys.exit(Exit.UNAVAILABLE if error.status in (502, 503, 504) else Exit.FAILED)


if __name__ == "__main__":
    main()
