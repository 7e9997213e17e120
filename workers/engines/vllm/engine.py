"""Starts vLLM, and answers through its serving path."""

from argparse import Namespace
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC
from pathlib import Path
from pkgutil import resolve_name
from typing import NoReturn

from huggingface_hub.constants import HF_HUB_CACHE
from huggingface_hub.errors import LocalEntryNotFoundError
from starlette.datastructures import State

from headrace.base.errors import EngineDead, Misconfigured
from headrace.base.settings import Settings
from headrace.jobs.endpoints import CHAT, CLASSIFY, COMPLETIONS, EMBEDDINGS, MESSAGES, RERANK, RESPONSES, Body
from headrace.jobs.records import Reply
from headrace.workers.engines import pooling, revisions, sizing, tuning
from headrace.workers.engines.owners import Salts, salt_media_names
from headrace.workers.engines.profile import ModelProfile
from headrace.workers.engines.protocol import Engine, JobTerms, Offer, Pin, Progress, Shortcut, Unsuitable
from headrace.workers.engines.vllm import architectures, chat_options, chats, compat, loops, standby
from headrace.workers.engines.vllm.adapters import Adapters
from headrace.workers.engines.vllm.serving import Serving
from headrace.workers.engines.vllm.shortcuts import bulk, first_token
from headrace.workers.engines.vllm.shortcuts.prefixes import AS_FIELD, installing
from headrace.workers.engines.vllm.stat_logger import ProgressLogger

# This context gives the batch limits of vLLM's `LLM`. A bare engine gets as little as an eighth of them.
_USAGE = compat.UsageContext.LLM_CLASS


class VllmEngine(Engine):
    warm_up = staticmethod(standby.import_core)
    get_ready = staticmethod(standby.fork)

    def __init__(self, name: str, settings: Settings) -> None:
        self._name = name
        self._settings = settings
        self._model = settings.models[name]
        self._salts = Salts(settings)
        self._profile = ModelProfile()
        self._why_no_prefixes: Unsuitable | None = None

    def progress(self) -> Progress:
        self._logger.progress.dead = self._llm.errored
        return self._logger.progress

    async def start(self) -> Pin:
        self._adapters = Adapters(self._settings.adapters_of(self._name))
        args = self._arguments()
        architectures.register()
        chat_options.load_plugins(args)
        try:
            self._profile.add_chat(chat_options.pick(args, self._model))
        except LocalEntryNotFoundError:
            advice = f"Run `headrace fetch --model {self._name}` on a machine that shares that cache and has a network."
            raise Misconfigured(f"It is not in {HF_HUB_CACHE}, and the hub cannot be asked. {advice}") from None
        config = compat.AsyncEngineArgs.from_cli_args(args).create_engine_config(_USAGE)
        model = config.model_config
        architectures.pass_on(model)
        cached = revisions.cached_commit(args.model, model.model)
        source = args.model if cached else model.model
        self._commit = cached or compat.hub_commit(model)
        # A folder's digest reads every file, so it is computed while the model loads.
        commit = self._commit or model.revision
        identity = ThreadPoolExecutor(1).submit(revisions.identify, source, commit, self._own_adapter(args))
        self._install_shortcuts(config)
        whole_context = model.max_model_len
        compat.fit_context_to_cache(model)
        self._start_core(config)
        self._logger.progress.context = model.max_model_len
        self._profile.notes["context"] = sizing.describe_context(model.max_model_len, whole_context)
        await self._llm.reset_mm_cache()
        state = State()
        await compat.init_app_state(self._llm, state, args, await self._llm.get_supported_tasks())
        self._serving = Serving(self._name, self._llm, state, vars(args), self._profile.chat)
        self._pin = Pin(revision=identity.result()["revision"], sampling_defaults=model.get_diff_sampling_param())
        chat = self._profile.chat
        if chat.thinks_by_default and chat.reasoning_parser and not self._model.vllm_option("reasoning_parser"):
            self._pin["reasoning_parser"] = chat.reasoning_parser
        return self._pin.copy()

    async def adapt(self, name: str) -> Pin:
        digest = await self._adapters.load(name, self._serving.state.openai_serving_models)
        return self._pin | {"revision": f"{self._pin['revision']}+{digest}"}

    def kinds(self) -> list[str]:
        return self._serving.kinds()

    def profile(self) -> dict[str, str]:
        return self._profile.notes

    def settled(self) -> dict[str, Mapping[str, object]]:
        settled = self._adapters.settled()
        # vLLM would ask a tokenizer from another repository for the same commit.
        if self._commit and not Path(self._model.source).exists() and not self._model.vllm_option("tokenizer"):
            settled.setdefault(self._name, {"vllm": self._model.vllm | {"revision": self._commit}})
        return settled

    def _arguments(self) -> Namespace:
        on_cpu = compat.current_platform.is_cpu()
        fit = sizing.fit(self._model, on_cpu)
        self._profile.add(fit.options, fit.phrases)
        self._profile.add(*pooling.pick(self._model))
        options = tuning.engine_options(self._model, on_cpu) | self._profile.options
        options |= self._adapters.options(self._model, on_cpu)
        tuning.set_environment(on_cpu)
        tuning.limit_media(self._settings)
        if on_cpu and options["enforce_eager"]:
            tuning.disable_dynamo()

        def refuse(message: str) -> NoReturn:
            raise Misconfigured(f"vLLM {compat.VERSION} refuses the options of models.{self._name}.vllm: {message}")

        # Rows name the model. Where an adapter has that name, the base model needs another.
        base = f"base of {self._name}" if self._name in self._model.adapter_names() else self._name
        return compat.parse_serve_arguments(tuning.serve_arguments(base, options, self._settings.media_hosts), refuse)

    def _own_adapter(self, args: Namespace) -> str | None:
        """The folder of the LoRA adapter that vLLM applies to rows that name this model."""
        paths = {adapter.name: adapter.path for adapter in args.lora_modules or ()}
        return str(compat.get_adapter_absolute_path(paths[self._name])) if self._name in paths else None

    def _install_shortcuts(self, config: compat.VllmConfig) -> None:
        """Two shortcuts run in vLLM's core, so they enter its configuration before it starts."""
        if self._model.shortcuts.get("prefixes", True):
            keeps_retention = self._model.vllm_option("prefix_cache_retention_interval") is not None
            try:
                installing.install(config, keeps_retention)
            except Unsuitable as reason:
                self._why_no_prefixes = reason
        first_token.install(config)

    def _start_core(self, config: compat.VllmConfig) -> None:
        self._logger = ProgressLogger(config)
        with standby.used_as_core(config):
            self._llm = compat.AsyncLLM.from_vllm_config(
                config, _USAGE, stat_loggers=[lambda *_, **__: self._logger], disable_log_stats=True
            )
        compat.salt_requests(self._llm, self._salts.current)
        compat.remember_end_token(self._llm)
        compat.drop_prometheus_logger(self._llm)

    async def stop(self) -> None:
        self._llm.shutdown()

    def apply_terms(self, endpoint: str, body: Body, job: JobTerms) -> None:
        if job.prompt_time and self._profile.chat.writes_date and endpoint in (CHAT, MESSAGES, RESPONSES):
            body[chats.TIME_FIELD] = job.prompt_time.astimezone(UTC).isoformat()
        if job.is_table and endpoint == CHAT and not body.get("ignore_eos"):
            body.setdefault(loops.FIELD, loops.detection(self._serving.context))

    async def answer(self, endpoint: str, body: Body) -> Reply:
        salt_media_names(body, self._salts.current())
        reply = await self._serving.answer(endpoint, body)
        # A dead engine fails every row in flight, and none of those rows is at fault.
        if not reply.ok and self._llm.errored:
            raise EngineDead("vLLM's core died.")
        return reply

    def shortcuts(self) -> list[Offer]:
        offers = [
            Offer("labels", CHAT, self._lazy("labels:Labels")),
            Offer("extraction", CHAT, self._lazy("extraction:Extraction"), beside="labels", to_usual={"max_tokens": 1}),
            Offer("chat", CHAT, self._lazy("generating:chat")),
            Offer("completions", COMPLETIONS, self._lazy("generating:completions")),
            Offer("embeddings", EMBEDDINGS, self._lazy("pooling:Embeddings")),
            Offer("classify", CLASSIFY, self._lazy("pooling:Classifying")),
            Offer("rerank", RERANK, self._lazy("reranking:Reranking")),
            Offer("prefixes", COMPLETIONS, self._prefixes, AS_FIELD, beside="labels"),
            bulk.offer(self._serving),
            # This one changes the model, so it comes last, after the others are checked against unchanged vLLM.
            first_token.offer(self._serving),
        ]
        return [offer for offer in offers if self._serving.serves(offer.endpoint)]

    def _prefixes(self, labels: Shortcut | None = None) -> Shortcut:
        if self._why_no_prefixes:
            raise self._why_no_prefixes
        return installing.Probe(self._serving, labels)

    def _lazy(self, factory: str) -> Callable[..., Shortcut]:
        """A shortcut is imported when it is made, so a name that vLLM has moved costs only that shortcut."""
        return lambda *beside: resolve_name(f"{__package__}.shortcuts.{factory}")(self._serving, *beside)
