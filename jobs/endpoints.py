"""The endpoints that a job can call, and what their request bodies may hold."""

from collections.abc import Collection, Iterator
from typing import Any
from urllib.parse import urlsplit

import msgspec

from headrace.jobs import jsontext
from headrace.jobs.errors import BadRow

Body = dict[str, Any]

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
EMBEDDINGS = "/v1/embeddings"
RESPONSES = "/v1/responses"

PROMPT_FIELD = {CHAT: "messages", COMPLETIONS: "prompt", EMBEDDINGS: "input", RESPONSES: "input"}
CAP_FIELDS = ("max_completion_tokens", "max_tokens", "max_output_tokens")

# These steer the server, and would let one row jump the line, reach another host or spoil the cache.
SERVER_OWNED = frozenset(
    {"cache_salt", "ec_transfer_params", "kv_transfer_params", "priority", "request_id", "vllm_xargs"}
)

# What vLLM's request models take. The api has no vLLM to ask, so a test keeps this list true.
_FIELDS = {
    CHAT: """
        add_generation_prompt add_special_tokens allowed_token_ids bad_words chat_template
        chat_template_kwargs continue_final_message documents echo frequency_penalty ignore_eos
        include_reasoning include_stop_str_in_output length_penalty logit_bias logprob_token_ids logprobs
        max_completion_tokens max_tokens media_io_kwargs messages min_p min_tokens mm_payload
        mm_processor_kwargs model n parallel_tool_calls presence_penalty prompt_logprobs reasoning_effort
        repetition_detection repetition_penalty response_format return_mm_kwargs return_prompt_text
        return_token_ids return_token_offsets return_tokens_as_token_ids routed_experts_prompt_start seed
        session_id skip_special_tokens spaces_between_special_tokens stop stop_token_ids stream
        stream_interval stream_options structured_outputs temperature thinking_token_budget tool_choice
        tools top_k top_logprobs top_p truncate_prompt_tokens truncation_side use_beam_search user
        watermarking
    """,
    COMPLETIONS: """
        add_special_tokens allowed_token_ids bad_words echo frequency_penalty ignore_eos
        include_stop_str_in_output length_penalty logit_bias logprob_token_ids logprobs max_tokens min_p
        min_tokens mm_payload model n presence_penalty prompt prompt_embeds prompt_logprobs
        repetition_detection repetition_penalty response_format return_mm_kwargs return_token_ids
        return_token_offsets return_tokens_as_token_ids routed_experts_prompt_start seed session_id
        skip_special_tokens spaces_between_special_tokens stop stop_token_ids stream stream_interval
        stream_options structured_outputs suffix temperature thinking_token_budget top_k top_p
        truncate_prompt_tokens truncation_side use_beam_search user watermarking
    """,
    EMBEDDINGS: """
        add_generation_prompt add_special_tokens chat_template chat_template_kwargs continue_final_message
        dimensions embed_dtype encoding_format endianness input media_io_kwargs messages mm_processor_kwargs
        model padding truncate_prompt_tokens truncation_side use_activation user
    """,
    RESPONSES: """
        background chat_template_kwargs enable_response_messages frequency_penalty ignore_eos include
        include_reasoning include_stop_str_in_output input instructions logit_bias max_output_tokens
        max_tool_calls media_io_kwargs metadata min_p mm_payload mm_processor_kwargs model
        parallel_tool_calls presence_penalty previous_input_messages previous_response_id prompt
        prompt_cache_key reasoning repetition_penalty return_mm_kwargs seed service_tier session_id
        skip_special_tokens stop stop_token_ids store stream structured_outputs temperature text tool_choice
        tools top_k top_logprobs top_p truncation user watermarking
    """,
}
KNOWN_FIELDS = {endpoint: frozenset(names.split()) for endpoint, names in _FIELDS.items()}

_MEDIA_KEYS = ("image_url", "audio_url", "video_url", "file_url")


def encode_body(body: Body, media_hosts: Collection[str]) -> bytes:
    """A body as it is stored in a shard, or BadRow if no engine may be given it."""
    try:
        encoded = msgspec.json.encode(body)
    except UnicodeEncodeError:
        raise BadRow(
            f"The request holds a lone surrogate, {jsontext.lone_surrogate(body)}: half of a character, "
            "left where text was cut. Remove it.",
            code="lone_surrogate",
        ) from None
    if b'_url"' in encoded:
        for url in _media_urls([body.get("messages"), body.get("input")]):
            if url[:5].lower() != "data:" and _host(url) not in media_hosts:
                raise BadRow(
                    f"Media at {url[:200]!r} is not fetched. Send it as a data: URL, or ask the operator to "
                    "list its host in media_hosts.",
                    code="media_url_not_allowed",
                )
    return encoded


def _host(url: str) -> str | None:
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    # Parsers disagree on where the host ends in a URL with a backslash.
    return parts.hostname if parts.scheme in ("http", "https") and "\\" not in parts.netloc else None


def _media_urls(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _media_urls(item)
    elif isinstance(value, dict):
        for key in _MEDIA_KEYS:
            media = value.get(key)
            url = media.get("url") if isinstance(media, dict) else media
            if isinstance(url, str):
                yield url
        yield from _media_urls([value.get("content"), value.get("output")])


def prompt_text(endpoint: str, body: Body) -> bytes:
    """What the model reads, in the order that it reads it. Rows that share a prefix here share one there."""
    prompt = body.get(PROMPT_FIELD[endpoint]) or body.get("messages")
    ahead = [body.get("chat_template_kwargs"), body.get("tools"), body.get("documents"), body.get("instructions")]
    return msgspec.json.encode([*ahead, prompt] if any(ahead) else prompt)


def canary(endpoint: str, model: str) -> Body:
    """A request that any healthy engine answers at once."""
    prompt = [{"role": "user", "content": "Hello"}] if endpoint == CHAT else "Hello"
    cap = {} if endpoint == EMBEDDINGS else {"max_output_tokens" if endpoint == RESPONSES else "max_tokens": 16}
    return {"model": model, PROMPT_FIELD[endpoint]: prompt, **cap}
