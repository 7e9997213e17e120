"""Reads a model's small files from its folder or the hub, with none of its weights."""

import json
from contextlib import suppress
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError, OfflineModeIsEnabled
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]  # This may be a fork of httpx.

from headrace.base.errors import NoTokenizer, Unavailable

_VOCABULARIES = ("tokenizer.json", "vocab.txt")


class ModelFiles:
    """A folder, or a repository on the hub."""

    def __init__(self, source: str, revision: str | None) -> None:
        self._source = source
        self._revision = revision
        self._folder = Path(source) if Path(source).is_dir() else self._cached_folder()

    def _cached_folder(self) -> Path | None:
        """A worker on this machine runs the copy in the hub's cache, and reading that copy needs no network."""
        with suppress(HFValidationError):
            for name in _VOCABULARIES:
                found = try_to_load_from_cache(self._source, name, revision=self._revision)
                if isinstance(found, str) and Path(found).with_name("tokenizer_config.json").exists():
                    return Path(found).parent
        return None

    def path(self, name: str) -> Path | None:
        if self._folder:
            return self._folder / name if (self._folder / name).is_file() else None
        try:
            return Path(hf_hub_download(self._source, name, revision=self._revision))
        except HFValidationError:  # The source is a folder on another machine.
            return None
        except (httpx.HTTPError, LocalEntryNotFoundError) as error:
            # A mirror's plain 404 arrives as the cause of a LocalEntryNotFoundError.
            if _is_lasting(error) or _is_lasting(error.__cause__):
                return None
            raise Unavailable(f"The Hugging Face hub is unavailable for the tokenizer of {self._source}.") from error
        except OSError as error:
            raise NoTokenizer(f"It cannot be saved in the hub's cache, which HF_HOME moves: {error}.") from None

    def json(self, name: str) -> dict[str, object]:
        path = self.path(name)
        try:
            return dict(json.loads(path.read_bytes())) if path else {}
        except (ValueError, TypeError) as error:
            raise NoTokenizer(f"Its {name} is damaged: {error}.") from None


def _is_lasting(error: BaseException | None) -> bool:
    if isinstance(error, HfHubHTTPError):
        return error.response.status_code in (401, 403, 404)
    return isinstance(error, OfflineModeIsEnabled)
