"""Reports a library's failure to read a file as the file's fault."""

from collections.abc import Iterator
from contextlib import contextmanager

from headrace.base.errors import BadInput, is_disk_full


@contextmanager
def reporting_damage(kind: str, errors: tuple[type[Exception], ...]) -> Iterator[None]:
    """`kind` names the format, and `errors` are what its library raises for a damaged file."""
    try:
        yield
    except errors as error:
        if is_disk_full(error):
            raise
        raise BadInput(f"The {kind} file is damaged or cut short: {error}") from None
