"""The `guided_*` fields of older vLLMs. A newer vLLM ignores them, and would answer in free text."""

from headrace.jobs.endpoints.endpoint import Body

# The key of `structured_outputs` that replaces each old field.
SUCCESSORS = {
    "guided_choice": "choice",
    "guided_grammar": "grammar",
    "guided_json": "json",
    "guided_regex": "regex",
    "structural_tag": "structural_tag",
}


def translate(body: Body) -> None:
    """Copy the old fields into `structured_outputs`. They stay too, for a remote server that knows only them."""
    if SUCCESSORS.keys().isdisjoint(body):
        return
    constraints = {key: body[field] for field, key in SUCCESSORS.items() if body.get(field) is not None}
    given = body.get("structured_outputs") or {}
    if constraints and isinstance(given, dict):
        # vLLM refuses a row that ends up with two constraints.
        body["structured_outputs"] = constraints | {key: value for key, value in given.items() if value is not None}


def without_old_fields(body: Body) -> Body:
    return {field: value for field, value in body.items() if field not in SUCCESSORS}
