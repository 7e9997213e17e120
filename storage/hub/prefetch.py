"""Copies all that a model needs into the hub's cache, for a machine that has no network."""

import glob
import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from huggingface_hub import list_repo_files, snapshot_download
from huggingface_hub.errors import HFValidationError, OfflineModeIsEnabled
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]  # This may be a fork of httpx.

from headrace.base.errors import Misconfigured, Unavailable
from headrace.base.settings import ModelSettings
from headrace.storage.hub.model_files import is_lasting

# vLLM takes the first of these that a folder has. Many repositories hold the same weights in several.
_READ_WEIGHTS = (".safetensors", ".bin", ".pt")
_WEIGHTS = {*_READ_WEIGHTS, ".pth", ".ckpt", ".gguf", ".h5", ".msgpack", ".ot", ".onnx", ".onnx_data", ".tflite"}
# Other folders hold exports and old checkpoints. A name like 1_Pooling is a sentence-transformers module.
_READ_FOLDER = re.compile(r"\.|\d+_\w+|additional_chat_templates")


def fetch(model: ModelSettings) -> Iterator[tuple[str, Path]]:
    """Yields each of the model's sources, with the folder that has it."""
    revision, token = model.vllm_option("revision"), model.vllm_option("hf_token")
    if model.adapter:
        yield model.adapter, _download(model.adapter, None, token, with_weights=True)
    elif model.engine == "vllm":
        yield model.source, _download(model.source, revision, token, with_weights=True)
    own_revision = model.vllm_option("tokenizer_revision")
    if own_revision or model.vllm_option("tokenizer"):
        source = model.vllm_option("tokenizer") or model.source
        yield source, _download(source, own_revision or revision, token, with_weights=False)
    if model.tokenizer:
        yield model.tokenizer, _download(model.tokenizer, None, token, with_weights=False)


def needed_files(names: Collection[str], *, with_weights: bool) -> list[str]:
    paths = [path for path in map(PurePosixPath, names) if _READ_FOLDER.fullmatch(str(path.parent))]

    def weights_in(folder: PurePosixPath) -> str | None:
        suffixes = {path.suffix for path in paths if path.parent == folder}
        return next((suffix for suffix in _READ_WEIGHTS if with_weights and suffix in suffixes), None)

    return [str(path) for path in paths if path.suffix not in _WEIGHTS or path.suffix == weights_in(path.parent)]


def _download(source: str, revision: str | None, token: str | bool | None, *, with_weights: bool) -> Path:
    if Path(source).exists():
        return Path(source)
    try:
        names = needed_files(list_repo_files(source, revision=revision, token=token), with_weights=with_weights)
        patterns = list(map(glob.escape, names))
        return Path(snapshot_download(source, revision=revision, token=token, allow_patterns=patterns))
    except OfflineModeIsEnabled:
        raise Misconfigured(f"{source} cannot be fetched while HF_HUB_OFFLINE is set.") from None
    except (HFValidationError, httpx.HTTPError) as error:
        if isinstance(error, HFValidationError) or is_lasting(error):
            message = f"{source} is neither a folder nor a model that the hub gives you. A gated one needs HF_TOKEN."
            raise Misconfigured(message) from None
        raise Unavailable(f"The Hugging Face hub is unavailable for {source}: {error}") from error
