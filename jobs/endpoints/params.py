"""Checks a job's `params`, so that a mistake is refused once and not by every row."""

from difflib import get_close_matches
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from headrace.base.errors import BadRequest
from headrace.base.options import option
from headrace.formats import jsontext
from headrace.jobs.endpoints import Body, Endpoint, guided
from headrace.jobs.schemas import check_schema

# The job sets these fields itself.
_RESERVED = {"model", "messages", "input", "prompt", "stream", "stream_options", "background"}
_RESERVED |= {"encoding_format", "embed_dtype", "endianness"}
# Where a request may hold a JSON Schema.
_SCHEMA_PATHS = (
    "response_format.json_schema.schema",
    "structured_outputs.json",
    "text.format.schema",
    "output_config.format.schema",
)


class SamplingParams(BaseModel):
    """The settings whose ranges are known. Each `option` among them has its own flag, and its own field on the page."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    max_tokens: Annotated[int | None, option("Max tokens", "The longest answer, in tokens.", ge=1)] = None
    temperature: Annotated[
        float | None,
        option("Temperature", "0 picks the likeliest token, and is the default with choices or a schema.", ge=0, le=2),
    ] = None
    n: Annotated[int | None, option("Samples", "Answers for each row.", ge=1, le=1024)] = None
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=-1)
    min_p: float | None = Field(None, ge=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    max_completion_tokens: int | None = Field(None, ge=1)
    max_output_tokens: int | None = Field(None, ge=1)
    min_tokens: int | None = Field(None, ge=0)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    repetition_penalty: float | None = Field(None, gt=0)
    stop: str | list[str] | None = None
    stop_token_ids: list[int] | None = None
    logit_bias: dict[str, float] | None = None
    top_logprobs: int | None = Field(None, ge=0)
    ignore_eos: bool | None = None
    dimensions: int | None = Field(None, ge=1)
    truncate_prompt_tokens: int | None = Field(None, ge=-1)
    response_format: Body | None = None
    structured_outputs: Body | None = None
    chat_template_kwargs: Body | None = None


def _hint(key: str, allowed: frozenset[str]) -> str:
    if key in guided.SUCCESSORS and "structured_outputs" in allowed:
        return f" Its successor is structured_outputs.{guided.SUCCESSORS[key]}. A job also takes choices, or a schema."
    return "".join(f" Did you mean '{near}'?" for near in get_close_matches(key[:100], allowed, 1))


def check_params(endpoint: Endpoint, params: Body) -> None:
    allowed = endpoint.fields - _RESERVED - endpoint.reserved
    for key in params:
        if key not in allowed:
            hint = _hint(key, allowed)
            raise BadRequest(f"params has {key!r:.100}, which this job cannot use.{hint}", param=f"params.{key:.100}")
    try:
        ranges = SamplingParams.model_validate(params)
    except ValidationError as error:
        fault = error.errors()[0]
        param = f"params.{fault['loc'][0]}"
        raise BadRequest(f"{param}: {fault['msg']}.", code="invalid_value", param=param) from None
    if ranges.temperature == 0 and (ranges.n or 1) > 1:
        raise BadRequest("With temperature 0, every one of the n samples would be the same.", param="params.n")
    for path in _SCHEMA_PATHS:
        schema = _schema_at(params, path)
        if schema is not None:
            check_schema(schema, f"params.{path}")


def _schema_at(params: Body, path: str) -> object:
    value: object = params
    param = "params"
    for key in path.split("."):
        if not isinstance(value, dict):
            raise BadRequest(f"{param} is not a JSON object.", code="invalid_value", param=param)
        value, param = value.get(key), f"{param}.{key}"
        if value is None:
            return None
    if not isinstance(value, str):
        return value
    # vLLM also takes a schema as JSON text.
    try:
        return jsontext.parse(value.encode("utf-8", "backslashreplace"))
    except ValueError as error:
        raise BadRequest(f"The schema in {param} is not valid JSON: {error}.", param=param) from None
