"""The calls to the hub. Its library reads HF_ENDPOINT and HF_TOKEN."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote

import msgspec
from huggingface_hub import HfApi, constants, hf_hub_url, hf_raise_for_status
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled, RemoteEntryNotFoundError
from huggingface_hub.utils import build_hf_headers, http_stream_backoff, httpx, paginate  # type: ignore[attr-defined]
from tenacity import retry, retry_if_exception_type, stop_after_attempt

from headrace.base.errors import BadInput, Unavailable

_SECONDS = 30
_TRIES = 3


class _TreeEntry(msgspec.Struct):
    type: str
    path: str
    size: int = 0


@dataclass(frozen=True)
class Commit:
    """A dataset at one commit. `configs` is the unchecked entry of that name in the dataset's card."""

    dataset: str
    sha: str
    configs: object = None

    @classmethod
    def at(cls, dataset: str, revision: str | None) -> Self:
        with _errors(f"hf://datasets/{dataset}@{revision or 'main'}"):
            info = HfApi().dataset_info(dataset, revision=revision, timeout=_SECONDS, expand=["sha", "cardData"])
        return cls(dataset, str(info.sha), info.card_data and info.card_data.get("configs"))

    @classmethod
    def of_uri(cls, uri: str) -> Self:
        dataset, sha = uri.removeprefix("hf://datasets/").split("@")
        return cls(dataset, sha)

    @property
    def uri(self) -> str:
        return f"hf://datasets/{self.dataset}@{self.sha}"

    def files(self, folder: str, *, recursive: bool = True) -> Iterator[tuple[str, int]]:
        """The path and size of each file. A folder that does not exist has none."""
        tree = f"{constants.ENDPOINT}/api/datasets/{self.dataset}/tree/{self.sha}/{quote(folder, safe='')}"
        with _errors(self.uri), suppress(RemoteEntryNotFoundError):
            # `list_repo_tree` makes this call with no time limit.
            for item in paginate(tree.rstrip("/"), {"recursive": recursive}, build_hf_headers(), _SECONDS):
                entry = msgspec.convert(item, _TreeEntry)
                if entry.type == "file":
                    yield entry.path, entry.size

    def read(self, key: str, start: int, length: int, etag: str | None = None) -> bytes:
        with _errors(f"{self.uri}/{key}"):
            return self._range(key, start, length)

    # The library retries only until the headers arrive, so a body that breaks off is retried here.
    @retry(retry=retry_if_exception_type(httpx.TransportError), stop=stop_after_attempt(_TRIES), reraise=True)
    def _range(self, path: str, start: int, length: int) -> bytes:
        url = hf_hub_url(self.dataset, path, repo_type="dataset", revision=self.sha)
        asked = {"range": f"bytes={start}-{start + length - 1}", "accept-encoding": "identity"}
        with http_stream_backoff(
            "GET", url, headers=build_hf_headers() | asked, max_retries=_TRIES, retry_on_exceptions=(), timeout=_SECONDS
        ) as reply:
            hf_raise_for_status(reply)
            data = bytearray()
            for piece in reply.iter_bytes():
                data += piece
                if len(data) > length:
                    break
        if len(data) != length:
            raise BadInput(f"{constants.ENDPOINT} does not serve {path} by ranges.", code="hub_refused")
        return bytes(data)


@contextmanager
def _errors(place: str) -> Iterator[None]:
    try:
        yield
    except HfHubHTTPError as error:
        status = error.response.status_code
        if status >= 500 or status in (408, 429):
            raise Unavailable(f"The Hugging Face hub is unavailable: it answered {status} for {place}.") from error
        cause = error.response.headers.get("x-error-code") or status
        hint = "Check its spelling. A private or gated dataset needs HF_TOKEN where the api and the coordinator run."
        raise BadInput(f"The hub refused {place}: {cause}. {hint}", code="hub_refused", param="input") from None
    except OfflineModeIsEnabled:
        raise BadInput(f"{place} cannot be read while HF_HUB_OFFLINE is set.", code="hub_refused") from None
    except httpx.HTTPError as error:
        raise Unavailable(f"The Hugging Face hub at {constants.ENDPOINT} is unavailable: {error}") from error
