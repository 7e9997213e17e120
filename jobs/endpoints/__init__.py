"""The kinds of row. Each kind is one module in this package, and one line of `_KINDS`."""

from pkgutil import resolve_name

from headrace.jobs.endpoints.endpoint import Body, Endpoint

__all__ = ["BY_PATH", "BY_TASK", "BY_URL", "TASKS_OF", "Body", "Endpoint"]

_KINDS = (
    "chat:Chat",
    "completions:Completions",
    "embeddings:Embeddings",
    "responses:Responses",
    "rerank:Rerank",
    "score:Score",
    "classify:Classify",
    "transcriptions:Transcriptions",
    "messages:Messages",
)

_ALL: list[Endpoint] = [resolve_name(f"{__name__}.{kind}")() for kind in _KINDS]
BY_PATH = {endpoint.path: endpoint for endpoint in _ALL}
BY_URL = {url: endpoint for endpoint in _ALL for url in endpoint.urls}
BY_TASK = {endpoint.task: endpoint for endpoint in _ALL if endpoint.task}
# The options of a table job that only some tasks take, and those tasks.
TASKS_OF: dict[str, list[str]] = {}
for _task, _endpoint in BY_TASK.items():
    for _option in _endpoint.table_needs + _endpoint.table_takes:
        TASKS_OF.setdefault(_option, []).append(_task)

# An engine is given a row's path, and compares it with these public constants.
CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
EMBEDDINGS = "/v1/embeddings"
RESPONSES = "/v1/responses"
RERANK = "/v1/rerank"
CLASSIFY = "/classify"
TRANSCRIPTIONS = "/v1/audio/transcriptions"
MESSAGES = "/v1/messages"
