"""The memory that a model takes, estimated from its config and the headers of its weights."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import msgspec

from headrace.base.errors import HeadraceError
from headrace.base.settings import ModelSettings
from headrace.storage.hub.model_files import ModelFiles
from headrace.storage.hub.weights import Weights, measure

_STATE_LAYERS = ("linear_attention", "mamba")
# Nemotron lists its layers as letters.
_LETTERS = {"M": "mamba", "*": "attention"}


class Shape(msgspec.Struct):
    """The fields of a text model's config.json that decide the size of its cache."""

    num_hidden_layers: int = 0
    hidden_size: int = 0
    num_attention_heads: int = 1
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    max_position_embeddings: int | None = None
    sliding_window: int | None = None
    layer_types: list[str] | None = None
    # Multi-head latent attention.
    kv_lora_rank: int | None = None
    qk_rope_head_dim: int = 0
    # Gated delta networks, such as Qwen3.5.
    full_attention_interval: int | None = None
    linear_num_key_heads: int = 0
    linear_num_value_heads: int = 0
    linear_key_head_dim: int = 0
    linear_value_head_dim: int = 0
    # Mamba 2, in Granite's words and then in Nemotron's.
    mamba_n_heads: int = 0
    mamba_d_head: int = 0
    mamba_d_state: int = 0
    mamba_num_heads: int = 0
    mamba_head_dim: int = 0
    ssm_state_size: int = 0
    hybrid_override_pattern: str | None = None
    mamba_ssm_dtype: str | None = None
    mamba_ssm_cache_dtype: str | None = None

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    def splits_over(self, gpus: int) -> bool:
        """vLLM divides the heads among the GPUs, and copies key-value heads where there are fewer of those."""
        heads = (self.num_attention_heads, self.linear_num_key_heads, self.mamba_n_heads, self.mamba_num_heads)
        splits_cache = self.kv_heads % gpus == 0 or gpus % self.kv_heads == 0
        return splits_cache and all(count % gpus == 0 for count in heads)

    def cache_bytes(self, tokens: int, bytes_per_float: int, gpus: int = 1) -> int:
        """What one row of this length takes of each GPU's cache."""
        if self.kv_lora_rank:
            floats = self.kv_lora_rank + self.qk_rope_head_dim
        else:
            head_size = self.head_dim or self.hidden_size // self.num_attention_heads
            floats = 2 * math.ceil(self.kv_heads / gpus) * head_size
        kept = sum(self._tokens_kept(layer, tokens) for layer in self._layers())
        return kept * floats * bytes_per_float + self.state_bytes(bytes_per_float, gpus)

    def state_bytes(self, bytes_per_float: int, gpus: int = 1) -> int:
        """What each running row of a hybrid model takes of each GPU's cache, however short the row is."""
        floats = (
            self.linear_num_value_heads * self.linear_key_head_dim * self.linear_value_head_dim
            + self.mamba_n_heads * self.mamba_d_head * self.mamba_d_state
            + self.mamba_num_heads * self.mamba_head_dim * self.ssm_state_size
        )
        if "float32" in (self.mamba_ssm_dtype, self.mamba_ssm_cache_dtype):
            bytes_per_float = 4
        layers = sum(layer in _STATE_LAYERS for layer in self._layers())
        return layers * floats * bytes_per_float // gpus

    def _layers(self) -> list[str]:
        if self.layer_types:
            return self.layer_types
        if self.hybrid_override_pattern:
            return [_LETTERS.get(letter, "mlp") for letter in self.hybrid_override_pattern]
        attending = self.num_hidden_layers // (self.full_attention_interval or 1)
        return ["attention"] * attending + ["linear_attention"] * (self.num_hidden_layers - attending)

    def _tokens_kept(self, layer: str, tokens: int) -> int:
        if layer in _STATE_LAYERS or "attention" not in layer:
            return 0
        if layer == "sliding_attention":
            return min(tokens, self.sliding_window or tokens)
        return tokens


@dataclass(frozen=True)
class Footprint:
    weights: Weights
    shape: Shape

    @classmethod
    def of(cls, model: ModelSettings) -> Self | None:
        """None where the weights cannot be measured."""
        weights = measure(*_source(model))
        return weights and cls(weights, shape_of(model))


def _source(model: ModelSettings) -> tuple[str, str | None]:
    return str(model.vllm_option("model") or model.source), str(model.vllm_option("revision") or "") or None


def shape_of(model: ModelSettings) -> Shape:
    """A config that cannot be read gives a model with no cache, which does not split over GPUs."""
    with suppress(HeadraceError, msgspec.ValidationError):
        config = ModelFiles(*_source(model)).json("config.json")
        if isinstance(thinker := config.get("thinker_config"), dict):
            config = thinker
        text = config.get("text_config") or config.get("llm_config") or config
        if isinstance(text, dict):
            shape = msgspec.convert({name: value for name, value in text.items() if value is not None}, Shape)
            if shape.num_attention_heads > 0:
                return shape
    return Shape()
