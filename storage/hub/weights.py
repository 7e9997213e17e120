"""Measures a model's weights by the headers of its safetensors files, and downloads none of the weights."""

import json
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import (
    get_local_safetensors_metadata,
    hf_hub_download,
    parse_safetensors_file_metadata,
    try_to_load_from_cache,
)
from huggingface_hub.errors import EntryNotFoundError, NotASafetensorsRepoError
from huggingface_hub.utils import SafetensorsFileMetadata  # type: ignore[attr-defined]

_TIMEOUT_SECONDS = 20
_READERS = 8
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
        files = _headers(source, revision)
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


def _headers(source: str, revision: str | None) -> list[SafetensorsFileMetadata]:
    if Path(source).exists():
        return _headers_in(Path(source))
    config = try_to_load_from_cache(source, "config.json", revision=revision)
    if isinstance(config, str):
        with suppress(OSError, NotASafetensorsRepoError):  # The cache lacks some of the weights.
            return _headers_in(Path(config).parent)
    # The library's own function for a whole repository fails on a mirror's plain 404.
    try:
        index = Path(hf_hub_download(source, "model.safetensors.index.json", revision=revision))
        names = set(json.loads(index.read_bytes())["weight_map"].values())
    except EntryNotFoundError:
        names = {"model.safetensors"}
    read = partial(parse_safetensors_file_metadata, source, revision=revision, timeout=_TIMEOUT_SECONDS)
    with ThreadPoolExecutor(_READERS) as readers:
        return list(readers.map(read, names))


def _headers_in(folder: Path) -> list[SafetensorsFileMetadata]:
    return list(get_local_safetensors_metadata(folder).files_metadata.values())
