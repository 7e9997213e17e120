"""Turns plain rows into token ids in bulk, and keeps checking them against vLLM's own renderer."""

import asyncio
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import groupby

import msgspec
from tokenizers import Tokenizer

from headrace.jobs.endpoints import BY_PATH, CHAT, Body, thinking
from headrace.jobs.prompts.encoder import Encoder
from headrace.workers.engines.protocol import Disproved, Unsuitable
from headrace.workers.engines.stages import Groups
from headrace.workers.engines.vllm import chats, compat
from headrace.workers.engines.vllm.serving import Serving

# With a longer prompt, the model's cost hides that of vLLM's renderer.
_MOST_CHARACTERS = 100_000
ROWS_BETWEEN_CHECKS = 500
_MOST_SHAPES = 1024
# The fields beside its messages that decide a chat's prompt.
TEMPLATE_FIELDS = ("chat_template_kwargs", thinking.FIELD, chats.TIME_FIELD)
_ROLES = ("system", "user", "assistant")


class _Row(msgspec.Struct, gc=False):
    shape: Hashable
    body: Body


class Prompts:
    """For rows that give the model's text as it is.

    Rows of one shape differ only in their text. The first row of each shape is checked, and some of the rest.
    """

    def __init__(self, serving: Serving, endpoint: str, sample: str = "") -> None:
        self._serving = serving
        self.endpoint = endpoint
        self._field = BY_PATH[endpoint].prompt_field
        self.backend = backend_of(serving.llm)
        self._params = serving.tokenize_params(endpoint)
        self._encoder = Encoder(self.backend, add_special_tokens=self._params.add_special_tokens, sample=sample)
        self._groups = Groups(self._tokenize)
        self._thread = ThreadPoolExecutor(1, "tokenize")
        # Groups leave in the order that they came, which keeps the plan's order.
        self._queue = asyncio.Lock()
        self._checked: set[Hashable] = set()
        self._unchecked_rows = 0
        self._disproved = False

    async def tokens(self, body: Body) -> list[int] | None:
        """None for a row that is not plain. The ids may be too many for the model."""
        shape = self._shape(body)
        if shape is None:
            return None
        return await self._groups.join(_Row(shape, body))

    def _shape(self, body: Body) -> Hashable | None:
        return self._field if is_plain_text(body.get(self._field)) else None

    def _texts(self, bodies: list[Body]) -> list[str]:
        """The texts that the model reads, for rows of one shape."""
        return [body[self._field] for body in bodies]

    async def _tokenize(self, rows: list[_Row]) -> list[list[int]]:
        texts: list[str] = []
        for _, alike in groupby(rows, lambda row: row.shape):
            texts += map(self._preprocess, self._texts([row.body for row in alike]))
        async with self._queue:
            prompts = await asyncio.get_running_loop().run_in_executor(self._thread, self._encoder.encode, texts)
            for row, prompt in zip(rows, prompts, strict=True):
                self._unchecked_rows += 1
                if row.shape not in self._checked or self._unchecked_rows > ROWS_BETWEEN_CHECKS:
                    await self._check(row, prompt)
        if self._disproved:
            raise Disproved("It read a row's prompt differently from the engine's usual way.")
        return prompts

    def _preprocess(self, text: str) -> str:
        """vLLM refuses a text that is far too long, and lowercases every text for some models."""
        processed: str = self._params.apply_pre_tokenization(self._serving.tokenizer, {"prompt": text})["prompt"]
        return processed

    async def _check(self, row: _Row, prompt: list[int]) -> None:
        # vLLM would refuse or truncate such a prompt.
        if len(prompt) >= self._serving.context:
            return
        if prompt != await self._serving.prompt(self.endpoint, row.body):
            self._disproved = True
        if len(self._checked) == _MOST_SHAPES:
            self._checked.clear()
        self._checked.add(row.shape)
        self._unchecked_rows = 0


class ChatPrompts(Prompts):
    """Each row goes through the model's template, since a template may trim its text or branch on it."""

    def __init__(self, serving: Serving) -> None:
        if type(serving.llm.renderer) is not compat.HfRenderer or serving.state.online_renderer.use_harmony:
            raise Unsuitable("The model's chats are not rendered by a plain template.")
        self._serving = serving
        self._templates = lru_cache(16)(self._template)
        hello = {"messages": [{"role": "user", "content": "Hello"}]}
        try:
            (sample,) = self._texts([hello])
        except ValueError as error:
            raise Unsuitable(f"The model's template does not render a plain chat. {error}"[:500]) from None
        super().__init__(serving, CHAT, sample)

    def _shape(self, body: Body) -> Hashable | None:
        messages = body.get("messages")
        if not isinstance(messages, list) or not all(map(_is_plain_message, messages)):
            return None
        characters = sum(len(message["content"]) for message in messages)
        if not 0 < characters <= _MOST_CHARACTERS or self._serving.chats.is_closed(body):
            return None
        return _variables(body), *(message["role"] for message in messages)

    def _texts(self, bodies: list[Body]) -> list[str]:
        render = self._templates(_variables(bodies[0]))
        return render([body["messages"] for body in bodies])

    def _template(self, variables: bytes) -> Callable[[list[list[Body]]], list[str]]:
        """A function that renders many conversations, with the arguments that vLLM gives the template for one."""
        tokenizer = self._serving.tokenizer
        known = {"tools": None, "model_config": self._serving.llm.model_config, "tokenizer": tokenizer}
        request = self._serving.request(CHAT, {"messages": [], **msgspec.json.decode(variables)})
        named, wanted, given = compat.template_arguments(self._serving.state, request)
        template = compat.resolve_chat_template(chat_template=named, **known)
        if template is None:
            raise ValueError("It has none.")
        arguments = compat.resolve_chat_template_kwargs(tokenizer, template, given) | {"tokenize": False}
        render = partial(tokenizer.apply_chat_template, chat_template=template, **arguments)
        if compat.resolve_chat_template_content_format(named, given_format=wanted, **known) == "string":
            return render
        return lambda conversations: render([list(map(_in_parts, messages)) for messages in conversations])


def backend_of(llm: compat.AsyncLLM) -> Tokenizer:
    if not compat.uses_fast_detokenizer(llm.renderer.tokenizer):
        raise Unsuitable("The model's tokenizer is not one of Hugging Face's fast ones.")
    if llm.model_config.is_encoder_decoder or llm.model_config.enable_prompt_embeds:
        raise Unsuitable("The model reads more than one run of tokens.")
    backend: Tokenizer = llm.renderer.tokenizer.backend_tokenizer
    return backend


def is_plain_text(text: object) -> bool:
    return isinstance(text, str) and 0 < len(text) <= _MOST_CHARACTERS


def _is_plain_message(message: object) -> bool:
    if not isinstance(message, dict) or len(message) != 2:
        return False
    text = message.get("content")
    return message.get("role") in _ROLES and isinstance(text, str) and text != ""


def _variables(body: Body) -> bytes:
    return msgspec.json.encode({name: body[name] for name in TEMPLATE_FIELDS if name in body})


def _in_parts(message: Body) -> Body:
    return {"role": message["role"], "content": [{"type": "text", "text": message["content"]}]}
