"""Measures a model's weights by the headers of its safetensors files, and downloads none of the weights."""

import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import HfApi, get_local_safetensors_metadata, try_to_load_from_cache
from huggingface_hub.utils._safetensors import SafetensorsRepoMetadata
from huggingface_hub.utils.tqdm import disable_progress_bars

_TIMEOUT_SECONDS = 20
_WIDE_FLOATS = ("F32", "F16", "BF16")
# By default vLLM loads no layers for multi-token prediction, and keeps n-gram tables in the host's memory.
_NOT_ON_THE_DEVICE = re.compile(r"\bmtp|\bengram|\bple\b")

log = logging.getLogger(__name__)


class Weights(NamedTuple):
    """An engine converts `floats` to its own number type, and holds quantised tensors as they are stored."""

    floats: int
    quantised_bytes: int = 0

    @property
    def is_quantised(self) -> bool:
        """A model that is not quantised may still store a few integers, such as positions."""
        return self.quantised_bytes > self.floats // 10

    def size(self, bytes_per_float: float) -> int:
        return int(self.floats * bytes_per_float) + self.quantised_bytes


def measure(source: str, revision: str | None) -> Weights | None:
    """None where the size cannot be known. Only the files of the index count, and no second copy beside them."""
    try:
        files = _headers(source, revision).files_metadata.values()
    except Exception as error:  # The engine reports a model that it cannot read, and may read one that this cannot.
        log.debug("The weights of %s were not measured: %r", source, error)
        return None
    floats = quantised_bytes = 0
    for name, tensor in (item for file in files for item in file.tensors.items()):
        if _NOT_ON_THE_DEVICE.search(name):
            continue
        if tensor.dtype in _WIDE_FLOATS:
            floats += tensor.parameter_count
        else:
            start, end = tensor.data_offsets
            quantised_bytes += end - start
    return Weights(floats, quantised_bytes)


def _headers(source: str, revision: str | None) -> SafetensorsRepoMetadata:
    if Path(source).exists():
        return get_local_safetensors_metadata(source)
    config = try_to_load_from_cache(source, "config.json", revision=revision)
    if isinstance(config, str):
        with suppress(OSError):  # The cache lacks some of the weights.
            return get_local_safetensors_metadata(Path(config).parent)
    with disable_progress_bars():
        return HfApi().get_safetensors_metadata(source, revision=revision, timeout=_TIMEOUT_SECONDS)
