"""What Headrace adds to vLLM's front end and core. vLLM runs this file in each, as its `reasoning_parser_plugin`."""

import os
from contextlib import suppress

from headrace.workers.engines.chat_format import THINK_TAGS
from headrace.workers.engines.vllm import compat, loops
from headrace.workers.engines.vllm.chat_options import OPERATORS_PLUGIN
from headrace.workers.engines.vllm.think_tags import ThinkTags

compat.ReasoningParserManager.register_module(THINK_TAGS, module=ThinkTags)
compat.pass_prompts_to_reasoning_parsers()
compat.check_repetition_when(loops.is_due)
with suppress(ImportError, AttributeError):  # The bulk shortcut then fails its probe.
    compat.unpack_carried_requests()
compat.free_idle_token_masks()
if path := os.environ.get(OPERATORS_PLUGIN):
    compat.ReasoningParserManager.import_reasoning_parser(path)
