"""Turns plain rows into token ids in bulk, and keeps checking them against vLLM's own renderer."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

import msgspec
from vllm.renderers import hf
from vllm.v1.engine.detokenizer import uses_fast_detokenizer

from headrace.jobs.endpoints import CHAT, Body
from headrace.jobs.prompts.encoder import Encoder
from headrace.workers.engines.protocol import Disproved, Unsuitable
from headrace.workers.engines.stages import Groups
from headrace.workers.engines.vllm.serving import Serving

# With a longer prompt, the model's cost hides that of the usual way.
MOST_CHARACTERS = 100_000
ROWS_BETWEEN_CHECKS = 500
_MOST_FORMS = 1024
_ROLES = ("system", "user", "assistant")


class _Row(msgspec.Struct, gc=False):
    form: Hashable
    body: Body


class Prompts(ABC):
    """Rows of one form differ only in their text. The first of each form is checked, and some of the rest."""

    def __init__(self, serving: Serving, endpoint: str, sample: str = "") -> None:
        self._serving = serving
        self._endpoint = endpoint
        self.backend = backend_of(serving.llm)
        self._tokenizing = serving.tokenizing(endpoint)
        self._encoder = Encoder(self.backend, add_special_tokens=self._tokenizing.add_special_tokens, sample=sample)
        self._groups = Groups(self._tokenize)
        self._thread = ThreadPoolExecutor(1, "tokenize")
        # Groups leave in the order that they came, which is the plan's.
        self._line = asyncio.Lock()
        self._checked: set[Hashable] = set()
        self._unchecked_rows = 0
        self._disproved = False

    async def tokens(self, body: Body) -> list[int] | None:
        """None for a row that is not plain. The ids may be too many for the model."""
        form = self._form(body)
        if form is None:
            return None
        return await self._groups.join(_Row(form, body))

    @abstractmethod
    def _form(self, body: Body) -> Hashable | None: ...

    @abstractmethod
    def _texts(self, bodies: list[Body]) -> list[str]:
        """What the model reads, for rows of one form."""

    async def _tokenize(self, rows: list[_Row]) -> list[list[int]]:
        texts: list[str] = []
        for _, alike in groupby(rows, lambda row: row.form):
            texts += map(self._screened, self._texts([row.body for row in alike]))
        async with self._line:
            prompts = await asyncio.get_running_loop().run_in_executor(self._thread, self._encoder.encode, texts)
            for row, prompt in zip(rows, prompts, strict=True):
                self._unchecked_rows += 1
                if row.form not in self._checked or self._unchecked_rows > ROWS_BETWEEN_CHECKS:
                    await self._check(row, prompt)
        if self._disproved:
            raise Disproved("It read a row's prompt differently from the engine's usual way.")
        return prompts

    def _screened(self, text: str) -> str:
        """vLLM refuses a text that is far too long, and lowers the case of all for some models."""
        screened: str = self._tokenizing.apply_pre_tokenization(self._serving.tokenizer, {"prompt": text})["prompt"]
        return screened

    async def _check(self, row: _Row, prompt: list[int]) -> None:
        # vLLM would refuse it, or cut it.
        if len(prompt) >= self._serving.context:
            return
        if prompt != await self._serving.prompt(self._endpoint, row.body):
            self._disproved = True
        if len(self._checked) == _MOST_FORMS:
            self._checked.clear()
        self._checked.add(row.form)
        self._unchecked_rows = 0


class TextPrompts(Prompts):
    """For rows that give the model's text as it is."""

    def __init__(self, serving: Serving, endpoint: str, field: str) -> None:
        super().__init__(serving, endpoint)
        self._field = field

    def _form(self, body: Body) -> Hashable | None:
        text = body.get(self._field)
        if isinstance(text, str) and 0 < len(text) <= MOST_CHARACTERS:
            return self._field
        return None

    def _texts(self, bodies: list[Body]) -> list[str]:
        return [body[self._field] for body in bodies]


class ChatPrompts(Prompts):
    """Each row goes through the model's template, since a template may trim its text or branch on it."""

    def __init__(self, serving: Serving) -> None:
        if type(serving.llm.renderer) is not hf.HfRenderer or serving.state.online_renderer.use_harmony:
            raise Unsuitable("The model's chats are not rendered by a plain template.")
        self._serving = serving
        self._templates = lru_cache(16)(self._template)
        hello = {"messages": [{"role": "user", "content": "Hello"}]}
        try:
            (sample,) = self._texts([hello])
        except ValueError as error:
            raise Unsuitable(f"The model's template does not render a plain chat. {error}"[:500]) from None
        super().__init__(serving, CHAT, sample)

    def _form(self, body: Body) -> Hashable | None:
        messages = body.get("messages")
        if not isinstance(messages, list) or not all(map(_is_plain, messages)):
            return None
        if not 0 < sum(len(message["content"]) for message in messages) <= MOST_CHARACTERS:
            return None
        return _variables(body), *(message["role"] for message in messages)

    def _texts(self, bodies: list[Body]) -> list[str]:
        texts: list[str] = self._templates(_variables(bodies[0]))([body["messages"] for body in bodies])
        return texts

    def _template(self, variables: bytes) -> Callable[[list[list[Body]]], Any]:
        """A function of many conversations, with the arguments that vLLM gives the template for one."""
        online, tokenizer = self._serving.state.online_renderer, self._serving.tokenizer
        known = {"tools": None, "model_config": self._serving.llm.model_config, "tokenizer": tokenizer}
        request = self._serving.request(CHAT, {"messages": [], "chat_template_kwargs": msgspec.json.decode(variables)})
        params = request.build_chat_params(online.chat_template, online.chat_template_content_format)
        given = params.with_defaults(online.default_chat_template_kwargs).get_apply_chat_template_kwargs()
        template = hf.resolve_chat_template(chat_template=given.pop("chat_template", None), **known)
        if template is None:
            raise ValueError("It has none.")
        arguments = hf.resolve_chat_template_kwargs(tokenizer, template, given) | {"tokenize": False}
        render = partial(tokenizer.apply_chat_template, chat_template=template, **arguments)
        wanted = online.chat_template_content_format
        if hf.resolve_chat_template_content_format(online.chat_template, given_format=wanted, **known) == "string":
            return render
        return lambda conversations: render([list(map(_in_parts, messages)) for messages in conversations])


def backend_of(llm: Any) -> Any:
    if not uses_fast_detokenizer(llm.renderer.tokenizer):
        raise Unsuitable("The model's tokenizer is not one of Hugging Face's fast ones.")
    if llm.model_config.is_encoder_decoder or llm.model_config.enable_prompt_embeds:
        raise Unsuitable("The model reads more than one run of tokens.")
    return llm.renderer.tokenizer.backend_tokenizer


def _is_plain(message: Any) -> bool:
    if not isinstance(message, dict) or len(message) != 2:
        return False
    text = message.get("content")
    return message.get("role") in _ROLES and isinstance(text, str) and text != ""


def _variables(body: Body) -> bytes:
    return msgspec.json.encode(body.get("chat_template_kwargs"))


def _in_parts(message: Body) -> Body:
    return {"role": message["role"], "content": [{"type": "text", "text": message["content"]}]}
