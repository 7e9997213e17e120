"""All owners share one account on a remote server, so each response's id is signed for the owner who gets it."""

from headrace.base.errors import BadRow
from headrace.jobs.endpoints import Body
from headrace.workers.engines.owners import stamp

_PREVIOUS = "previous_response_id"


def stamp_ids(reply: Body, salt: str) -> None:
    for field in ("id", _PREVIOUS):
        if isinstance(reply.get(field), str):
            reply[field] = _stamped(reply[field], salt)


def unstamped(body: Body, salt: str) -> Body:
    """The request with the server's own id. Raises BadRow if it continues a response that its owner was not given."""
    given = body.get(_PREVIOUS)
    if given is None:
        return body
    original = str(given).rpartition("_")[0]
    if given != _stamped(original, salt):
        raise BadRow(f"{_PREVIOUS} is not the id of a response in your own results.", param=_PREVIOUS)
    return body | {_PREVIOUS: original}


def _stamped(original: str, salt: str) -> str:
    return original + "_" + stamp(salt, f"The response {original}")
