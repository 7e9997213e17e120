"""Reads a model's chat format through vLLM's own tokenizer, and picks the parsers that the operator has not."""

import os
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from headrace.base.settings import ModelSettings
from headrace.jobs.endpoints import Body, thinking
from headrace.jobs.prompts.chat_template import CLOCK, Clock
from headrace.workers.engines import chat_format
from headrace.workers.engines.chat_format import ChatFiles, ChatFormat
from headrace.workers.engines.vllm import compat

# vLLM takes one plugin, so ours runs the operator's, which it finds in this variable.
OPERATORS_PLUGIN = "VLLM_PLUGIN_AFTER_HEADRACE"
# The parser that follows a `response_template` in the tokenizer's own files.
_DECLARED = "hf"
_A_TOOL = [{"type": "function", "function": {"name": "tool", "parameters": {}}}]


def load_plugins(args: Namespace) -> None:
    if args.tool_parser_plugin:
        compat.ToolParserManager.import_tool_parser(args.tool_parser_plugin)
    os.environ[OPERATORS_PLUGIN] = args.reasoning_parser_plugin or ""
    args.reasoning_parser_plugin = str(Path(__file__).with_name("plugin.py"))
    compat.ReasoningParserManager.import_reasoning_parser(args.reasoning_parser_plugin)


def pick(args: Namespace, model: ModelSettings) -> ChatFormat:
    """Set the parsers in `args`, and return the format as it will run."""
    config = compat.AsyncEngineArgs.from_cli_args(args).create_model_config()
    if config.runner_type != "generate" or config.is_encoder_decoder or config.skip_tokenizer_init:
        return ChatFormat()
    tokenizer = compat.cached_tokenizer_from_config(config)
    found = _usable(_read(args, config, tokenizer), tokenizer)
    own_reasoning = model.vllm_option("reasoning_parser")
    if own_reasoning is None:
        own_reasoning = args.structured_outputs_config.reasoning_parser or None
    if own_reasoning is None:
        args.reasoning_parser = found.reasoning_parser or ""
    else:
        # Where a template has no switch, an operator who names a parser is saying that the model thinks.
        thinks = found.thinks_by_default or (bool(own_reasoning) and not found.has_switch)
        found = replace(found, reasoning_parser=own_reasoning or None, thinks_by_default=thinks)
    if found.reasoning_parser and found.gap:
        # A model that is stopped in the middle of a line does not take the tag for the end of its thinking.
        compat.end_thinking_budgets_with(args, "\n" + thinking.END)
    if model.vllm_option("tool_call_parser") is None:
        args.tool_call_parser = found.tool_parser
    if model.vllm_option("enable_auto_tool_choice") is None:
        args.enable_auto_tool_choice = bool(args.tool_call_parser)
    if args.enable_auto_tool_choice and compat.is_mistral_tokenizer(tokenizer) and tokenizer.supports_grammar:
        compat.suit_mistrals_grammars(args)
    return replace(found, tool_parser=args.tool_call_parser if args.enable_auto_tool_choice else None)


def _read(args: Namespace, config: compat.ModelConfig, tokenizer: compat.TokenizerLike) -> ChatFormat:
    if config.hf_config.model_type == "gpt_oss":
        return chat_format.HARMONY
    has_own_renderer = compat.is_mistral_tokenizer(tokenizer) or config.tokenizer_mode.startswith("deepseek")
    template = tool_template = None
    if not has_own_renderer:
        given = compat.load_chat_template(args.chat_template)
        template = compat.resolve_chat_template(tokenizer, given, None, model_config=config)
        tool_template = compat.resolve_chat_template(tokenizer, given, _A_TOOL, model_config=config)
    fixed = {"add_generation_prompt": True, **(args.default_chat_template_kwargs or {})}
    if template:
        fixed |= {"chat_template": template, CLOCK: Clock(datetime.now(UTC))}

    def render(fields: Body) -> str | None:
        variables = fixed | fields.get("chat_template_kwargs", fields)
        # A template may raise anything. That of a vision model may want a message's text as a list of parts.
        for content in ("Hello", [{"type": "text", "text": "Hello"}]):
            with suppress(Exception):
                messages = [{"role": "user", "content": content}]
                return str(tokenizer.apply_chat_template(messages, tokenize=False, **variables))
        return None

    found = chat_format.read(ChatFiles(template and f"{template}{tool_template}", tokenizer.get_vocab(), render))
    if config.tokenizer_mode.startswith("deepseek"):
        return replace(found, tool_parser=config.tokenizer_mode)
    if not (found.reasoning_parser or found.tool_parser) and compat.resolve_response_template(tokenizer):
        return replace(found, reasoning_parser=_DECLARED, tool_parser=_DECLARED)
    return found


def _usable(found: ChatFormat, tokenizer: compat.TokenizerLike) -> ChatFormat:
    """A wrong guess must not keep a model from loading."""
    if found is chat_format.HARMONY:
        return found
    if not compat.parser_suits(tokenizer, reasoning=found.reasoning_parser):
        found = replace(found, reasoning_parser=None)
    if not compat.parser_suits(tokenizer, reasoning=found.reasoning_parser, tools=found.tool_parser):
        found = replace(found, tool_parser=None)
    return found
