"""Real vLLM, with each shortcut broken so that it gives plausible wrong answers."""

from dataclasses import replace

from headrace.jobs.prompts.encoder import Encoder
from headrace.workers.engines.vllm.engine import VllmEngine
from headrace.workers.engines.vllm.shortcuts.label_grammar import LabelGrammar
from headrace.workers.engines.vllm.shortcuts.prefixes.scheduler import SharingScheduler
from headrace.workers.engines.vllm.shortcuts.replies import Replies


class CopiesOnlyOne(SharingScheduler):
    def schedule(self, *arguments, **more):
        output = super().schedule(*arguments, **more)
        output.kv_cache_block_copies = output.kv_cache_block_copies and output.kv_cache_block_copies[:1]
        return output


class Broken(VllmEngine):
    def _start_core(self, config):
        if config.scheduler_config.scheduler_cls:
            config.scheduler_config.scheduler_cls = f"{__name__}.CopiesOnlyOne"
            config.scheduler_config.async_scheduling = False
        super()._start_core(config)

    async def start(self):
        pinned = await super().start()
        turn, fill, embed, encode = LabelGrammar._turn, Replies._choice_of, self._llm.encode, Encoder.encode

        def only_one_option(grammar, text):
            whole = turn(grammar, text)
            return replace(whole, options=dict(list(whole.options.items())[:1]))

        def backwards_for_the_shortcut(prompt, *arguments, **more):
            if list(more) == ["lora_request"]:
                prompt = {**prompt, "prompt_token_ids": prompt["prompt_token_ids"][::-1]}
            return embed(prompt, *arguments, **more)

        def strips_a_completion(replies, index, sample):
            choice = fill(replies, index, sample)
            return choice | {"text": choice["text"].strip()} if "text" in choice else choice

        LabelGrammar._turn = only_one_option
        self._llm.encode = backwards_for_the_shortcut
        Replies._choice_of = strips_a_completion
        # No probe names this country.
        Encoder.encode = lambda encoder, texts: encode(encoder, [text.replace("Japan", "Egypt") for text in texts])
        return pinned
