"""Names the weights that an engine runs, so that a job never changes model midway."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

_READERS = 8


class Source(NamedTuple):
    """Where an engine found a model. vLLM may have turned the configured name into a folder of its cache."""

    name: str
    commit: str | None


# The source of each revision that this process has identified. Only `inference/pin_upgrade.py` reads it.
SOURCES: dict[str, Source] = {}


def identify(source: str, commit: str | None, adapter: str | None = None) -> dict[str, str]:
    """The revision is a hub's commit, or a digest of what is on disk."""
    path = Path(source)
    revision = digest(path) if path.exists() else str(commit or source)
    if adapter:
        revision += f"+{digest(Path(adapter))}"
    SOURCES[revision] = Source(source, commit)
    return {"revision": revision}


def digest(path: Path) -> str:
    files = [file for folder in _folders(path) for file in _files(folder)] if path.is_dir() else [path]
    with ThreadPoolExecutor(_READERS) as readers:
        contents = readers.map(_file_digest, files)
        listing = [(str(file.relative_to(path)), content) for file, content in zip(files, contents, strict=True)]
    return f"sha256:{hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:40]}"


def _folders(model: Path) -> list[Path]:
    """The model's folder and its sentence-transformers modules. Others, such as old checkpoints, are not loaded."""
    listing = model / "modules.json"
    modules = json.loads(listing.read_bytes()) if listing.exists() else []
    return sorted({model, *(model / module["path"] for module in modules)})


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if path.is_file())


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
