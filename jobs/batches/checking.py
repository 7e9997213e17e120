"""Checks the bodies of a batch's requests."""

from headrace.base.errors import BadInput
from headrace.base.settings import Settings
from headrace.jobs.endpoints import Body, Endpoint, guided
from headrace.jobs.endpoints.endpoint import SERVER_OWNED

_MAX_WARNINGS = 20


class BodyChecker:
    """The first valid body decides the model. In errors, `unit` is "line" or "request", and `holder` names the body."""

    def __init__(self, endpoint: Endpoint, settings: Settings, unit: str, holder: str) -> None:
        self.model: str | None = None
        self.warnings: dict[str, str] = {}
        self._endpoint = endpoint
        self._settings = settings
        self._unit = unit
        self._holder = holder
        self._names = settings.model_names()
        self._known = endpoint.fields

    def check(self, body: Body, number: int) -> None:
        """Raises BadInput. In a valid body, this resolves the model's alias and removes SERVER_OWNED fields."""
        if not isinstance(body.get("model"), str):
            raise self._fault(number, "invalid_request", "model", f"has no model in its {self._holder}")
        model = self._names.get(body["model"])
        if model is None:
            what = f"names the model {body['model']!r:.100}. {self._settings.missing_model(body['model'])}"
            raise self._fault(number, "model_not_found", "model", what)
        if not self._endpoint.has_prompt(body):
            prompt = self._endpoint.prompt_field
            raise self._fault(number, "invalid_request", prompt, f"has no {prompt} in its {self._holder}")
        for key in ("stream", "background"):
            if body.get(key):
                raise self._fault(number, "streaming_unsupported", key, f"sets {key}, which a batch cannot use")
        if self.model not in (None, model):
            what = f"names the model '{model}', but earlier {self._unit}s name '{self.model}'. A batch has one model"
            raise self._fault(number, "mismatched_model", "model", what)
        self.model = body["model"] = model
        if not self._known.issuperset(body):
            self._note_unknown(body, number)

    def _fault(self, number: int, code: str, key: str, what: str) -> BadInput:
        message = f"{self._unit.capitalize()} {number} {what}."
        return BadInput(message, code=code, param=f"{self._holder}.{key}", line=number)

    def _note_unknown(self, body: Body, number: int) -> None:
        for key in [key for key in body if key not in self._known]:
            if key in SERVER_OWNED:
                del body[key]
            if key not in self.warnings:
                warning = f"The field {key!a:.100} (first on {self._unit} {number}) {self._treatment(key)}."
                self.add_warnings({key: warning})

    def add_warnings(self, by_field: dict[str, str]) -> None:
        for key, warning in by_field.items():
            if len(self.warnings) < _MAX_WARNINGS:
                self.warnings.setdefault(key, warning)

    def _treatment(self, key: str) -> str:
        if key in SERVER_OWNED:
            return "belongs to the server, and is left out"
        if key in guided.SUCCESSORS and "structured_outputs" in self._known:
            return f"is gone from vLLM, and is sent as structured_outputs.{guided.SUCCESSORS[key]}"
        return "is unknown to vLLM, which ignores it"
