"""Settings, from `HEADRACE_*` variables and an optional `headrace.toml`."""

import json
import os
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from headrace.base.errors import Misconfigured

MIB = 2**20
GIB = 2**30
SHORTCUTS = (
    "chat",
    "completions",
    "embeddings",
    "classify",
    "rerank",
    "labels",
    "extraction",
    "prefixes",
    "bulk",
    "first_token",
)
ENCRYPTION_WITHOUT_KEY = ("AES256", "aws:kms", "aws:kms:dsse")
_KMS_KEY = re.compile(r"arn:[!-~]+|alias/[!-~]+|(mrk-)?[0-9a-f-]{32,36}")
_ADAPTER_FIELDS = {"base", "adapter", "aliases", "default_max_tokens"}
_HOST = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::[0-9]+)?")
OwnerLimit = Literal["max_queued_jobs", "max_stored_bytes", "max_requests_per_second"]


class ModelSettings(BaseModel, extra="forbid"):
    source: str = ""
    aliases: list[str] = []
    engine: str = "vllm"
    default_max_tokens: int | None = Field(None, gt=0)
    vllm: dict[str, Any] = {}
    shortcuts: dict[str, bool] = {}
    base_url: str | None = None
    api_key: str | None = Field(None, repr=False)
    concurrency: int = Field(256, gt=0)
    options: dict[str, Any] = {}
    base: str | None = None
    adapter: str | None = None
    tokenizer: str | None = None

    @model_validator(mode="after")
    def _adapter_is_whole(self) -> Self:
        if bool(self.base) != bool(self.adapter):
            raise ValueError("an adapter needs both base, a model's name here, and adapter, a folder or a hub name")
        extra = self.model_dump(exclude_defaults=True).keys() - _ADAPTER_FIELDS
        if self.base and extra:
            raise ValueError(f"an adapter runs in its base's engine, so {min(extra)} belongs in models.{self.base}")
        return self

    @model_validator(mode="after")
    def _engine_is_usable(self) -> Self:
        if self.engine not in ("vllm", "openai") and ":" not in self.engine:
            raise ValueError("engine must be 'vllm', 'openai' or 'package.module:Class'")
        if self.engine == "openai" and not self.base_url:
            raise ValueError("the 'openai' engine needs a base_url")
        return self

    @field_validator("shortcuts")
    @classmethod
    def _shortcuts_exist(cls, switches: dict[str, bool]) -> dict[str, bool]:
        if unknown := switches.keys() - SHORTCUTS:
            raise ValueError(f"there is no shortcut '{min(unknown)}'. There are: {', '.join(SHORTCUTS)}")
        return switches

    @field_validator("vllm")
    @classmethod
    def _spelled_one_way(cls, options: dict[str, object]) -> dict[str, object]:
        return {vllm_name(name): value for name, value in options.items()}

    def vllm_option(self, name: str) -> Any:
        return self.vllm.get(name)

    def vllm_number(self, name: str, default: float) -> float:
        try:
            return float(self.vllm.get(name) or default)
        except (TypeError, ValueError):
            raise Misconfigured(f"The vLLM option {name} must be a number, and not {self.vllm[name]!r}.") from None

    def adapter_names(self) -> set[str]:
        """The LoRA adapters that the model's `vllm` options load."""
        modules = self.vllm_option("lora_modules") or []
        if not isinstance(modules, list):
            modules = [modules]
        return set(map(_adapter_name, modules))


def vllm_name(name: str) -> str:
    """An option's name with underscores. What follows a dot is a key inside the option, and stays as it is."""
    option, dot, key = name.partition(".")
    return option.replace("-", "_").lstrip("_") + dot + key


def _adapter_name(module: object) -> str:
    """vLLM takes `name=path`, or an object, which may be JSON text. vLLM itself refuses anything else."""
    if isinstance(module, str):
        with suppress(ValueError):
            module = json.loads(module)
    return str(module.get("name") if isinstance(module, dict) else module).partition("=")[0]


class OwnerSettings(BaseModel, extra="forbid"):
    s3_prefixes: list[str] = []
    hf_prefixes: list[str] = []
    max_queued_jobs: int | None = Field(None, gt=0)
    max_stored_bytes: int | None = Field(None, gt=0)
    max_requests_per_second: float | None = Field(None, gt=0)


class S3Settings(BaseModel, extra="forbid"):
    """No endpoint means AWS. With no keys, boto3 looks for credentials in its usual places."""

    endpoint: str | None = None
    public_endpoint: str | None = None
    region: str | None = None
    access_key: str | None = Field(None, repr=False)
    secret_key: str | None = Field(None, repr=False)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="HEADRACE_", extra="forbid", env_ignore_empty=True, hide_input_in_errors=True
    )

    api_key: str | None = Field(None, repr=False)
    public_url: str | None = Field(None, pattern=r"^https?://[^\s?#]+$")
    database_url: str | None = Field(None, repr=False)
    redis_url: str | None = Field(None, repr=False)
    s3_endpoint: str | None = None
    s3_public_endpoint: str | None = None
    s3_bucket: str | None = None
    s3_region: str | None = None
    s3_access_key: str | None = Field(None, repr=False)
    s3_secret_key: str | None = Field(None, repr=False)
    # Where jobs' s3:// addresses are, if not beside the service's own bucket.
    user_s3: S3Settings | None = None
    # By the prefix of an object's s3:// address.
    s3_encryption: dict[str, str] = {}

    models: dict[str, ModelSettings] = {}
    owners: dict[str, OwnerSettings] = {}
    s3_prefixes: list[str] = []
    hf_prefixes: list[str] = []
    media_hosts: list[str] = []
    webhook_hosts: list[str] = []

    lease_seconds: float = Field(30, gt=0)
    stall_seconds: float = Field(300, gt=0)
    row_timeout_seconds: float = Field(6 * 3600, gt=0)
    upload_stall_seconds: float = Field(120, gt=0)
    turn_seconds: float = Field(300, gt=0)
    idle_exit_seconds: float | None = Field(None, gt=0)
    enforce_24h_window: bool = False
    retention_seconds: int | None = Field(None, gt=0)
    sweep_seconds: float = Field(3600, gt=0)
    orphan_seconds: float = Field(86400, ge=0)
    coordinator_cores: int | None = Field(None, gt=0)
    scratch_dir: Path | None = None
    alive_file: Path | None = None

    max_line_bytes: int = Field(32 * MIB, gt=0)
    max_body_bytes: int = Field(4 * MIB, gt=0)
    max_file_bytes: int = Field(1024 * GIB, gt=0)
    max_media_bytes: int = Field(256 * MIB, gt=0)
    # Pillow opens no larger image.
    max_image_pixels: int = Field(178_956_970, gt=0, le=178_956_970)
    max_audio_seconds: int = Field(600, gt=0)
    max_document_bytes: int = Field(256 * MIB, gt=0)
    max_document_seconds: float = Field(30, gt=0)
    max_expansion: int = Field(1000, gt=0)
    max_queued_jobs: int = Field(10_000, gt=0)
    max_stored_bytes: int = Field(10 * 1024 * GIB, gt=0)
    max_requests_per_second: float = Field(500, gt=0)

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], *_: object, **sources: PydanticBaseSettingsSource
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # The file's values arrive as arguments, and a variable wins over the file.
        return sources["env_settings"], sources["init_settings"]

    @field_validator("models")
    @classmethod
    def _names_are_distinct(cls, models: dict[str, ModelSettings]) -> dict[str, ModelSettings]:
        seen = set(models)
        for name, model in models.items():
            if not model.base:
                model.source = model.source or name
            for alias in set(model.aliases) - {name}:
                if alias in seen:
                    raise ValueError(f"'{alias}' names two models")
                seen.add(alias)
        return models

    @field_validator("models")
    @classmethod
    def _bases_exist(cls, models: dict[str, ModelSettings]) -> dict[str, ModelSettings]:
        for name, model in models.items():
            if not model.base:
                continue
            base = models.get(model.base)
            if base is None or base.base:
                raise ValueError(
                    f"the base of '{name}' must be a model here that is no adapter, and not '{model.base}'"
                )
            if base.engine == "openai":
                raise ValueError(f"'{name}' cannot be loaded into another server. Name it as a model's source instead")
        return models

    @field_validator("webhook_hosts")
    @classmethod
    def _are_hosts(cls, entries: list[str]) -> list[str]:
        for number, entry in enumerate(entries, 1):
            # urlsplit raises ValueError for an impossible port or IPv6 address.
            if not _HOST.fullmatch(entry) or urlsplit(f"//{entry}").port == 0:
                # The message does not quote the entry, since a whole URL may hold a token.
                raise ValueError(f"entry {number} must be only a host, such as hooks.example.com or [::1]:9000")
        return entries

    @field_validator("s3_encryption")
    @classmethod
    def _folders_with_encryption(cls, entries: dict[str, str]) -> dict[str, str]:
        for prefix, asked in entries.items():
            if not prefix.startswith("s3://"):
                raise ValueError(f"'{prefix}' must be an address like s3://bucket/prefix/")
            if asked not in ENCRYPTION_WITHOUT_KEY and not _KMS_KEY.fullmatch(asked):
                kinds = ", ".join(ENCRYPTION_WITHOUT_KEY)
                raise ValueError(f"'{asked}' must be a KMS key's ARN, id or alias/NAME, or one of {kinds}")
        return {prefix.removesuffix("/") + "/": asked for prefix, asked in entries.items()}

    def bases(self) -> dict[str, ModelSettings]:
        """The models that have an engine of their own."""
        return {name: model for name, model in self.models.items() if not model.base}

    def adapters_of(self, base: str) -> dict[str, ModelSettings]:
        return {name: model for name, model in self.models.items() if model.base == base}

    def default_cap(self, name: str) -> int | None:
        model = self.models[name]
        return model.default_max_tokens or self.models[model.base or name].default_max_tokens

    def model_names(self) -> dict[str, str]:
        """Every name that a job may use, and the model that it means."""
        return {
            alias: name
            for name, model in self.models.items()
            # vLLM is given the model's own name, so an alias cannot choose an adapter.
            for alias in (name, *(alias for alias in model.aliases if alias not in model.adapter_names()))
        }

    def missing_model(self, name: str) -> str:
        """What to tell someone whose job uses a name that is not among `model_names`."""
        for base, model in self.models.items():
            if name in model.adapter_names():
                return (
                    f"It is a LoRA adapter that '{base}' loads and does not apply. To run it, the settings need "
                    f"a model named '{name}' with the same source and vllm options, and no alias of that name"
                )
        return f"This service has: {', '.join(self.model_names()) or 'none'}"

    def own_s3(self) -> S3Settings:
        return S3Settings(**{name: getattr(self, f"s3_{name}") for name in S3Settings.model_fields})

    def variables(self) -> dict[str, str]:
        """The variables that give a child process exactly these settings, whatever else its environment holds."""
        values = self.model_dump() | {"config": os.devnull}
        return {f"HEADRACE_{name.upper()}": _as_variable(value) for name, value in values.items()}

    def required(self, name: Literal["database_url", "redis_url", "s3_bucket"]) -> str:
        value: str | None = getattr(self, name)
        if not value:
            raise Misconfigured(
                f"HEADRACE_{name.upper()} is not set. Set it, or load the env file that `headrace up` writes."
            )
        return value

    def limit(self, owner: str, name: OwnerLimit) -> float:
        """An owner's own limit if the operator set one, else the general one."""
        value: float = getattr(self.owners.get(owner), name, None) or getattr(self, name)
        return value


def _as_variable(value: object) -> str:
    """An empty variable counts as unset."""
    if value is None:
        return ""
    return str(value) if isinstance(value, str | Path) else json.dumps(value)


def _config_path() -> Path | None:
    if named := os.environ.get("HEADRACE_CONFIG"):
        return Path(named)
    default = Path("headrace.toml")
    return default if default.exists() else None


def load_settings() -> Settings:
    path = _config_path()
    try:
        values = tomllib.loads(path.read_text("utf-8-sig")) if path else {}
        if os.environ.get("HEADRACE_MODELS"):
            values.pop("models", None)  # The variable replaces the file's models. Pydantic would merge them.
        return Settings(**values)
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise Misconfigured(f"Cannot read {path}: {error}") from None
    except SettingsError as error:
        raise Misconfigured(f"A HEADRACE_ variable that holds a list or table must be JSON: {error}") from None
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise Misconfigured(f"Bad setting in {path or 'the environment'}: {faults}") from None
