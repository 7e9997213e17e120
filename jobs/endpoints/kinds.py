"""Whether a model does what a job asks. A kind is an endpoint's path, or IMAGES."""

from collections.abc import Collection, Iterable

from headrace.base.errors import BadRequest
from headrace.jobs.endpoints import BY_PATH

IMAGES = "images"


def check_kinds(model: str, needs: Iterable[str], kinds: Collection[str] | None) -> None:
    """Raise BadRequest if a need is not among the model's `kinds`. With `kinds` unknown, such rows fail one by one."""
    for need in needs:
        if kinds is None or need in kinds:
            continue
        if need == IMAGES:
            raise BadRequest(f"The model '{model}' does not read images.", code="wrong_kind", param="images")
        served = ", ".join(_named(kind) for kind in kinds if kind in BY_PATH) or "nothing that a job can ask for"
        message = f"The model '{model}' does not serve {_named(need)}. It serves {served}."
        raise BadRequest(message, code="wrong_kind", param="model")


def _named(path: str) -> str:
    task = BY_PATH[path].task
    return f"{path} (the task {task})" if task else path
