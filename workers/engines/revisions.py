"""Names the weights that an engine runs, so that a job never changes model midway."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_READERS = 8
# For `inference/pin_upgrade.py`, where each revision was found: its folder, or else a hub's commit or its name.
SOURCES: dict[str, Path | str] = {}
# For the same module, the copy in the hub's cache that an offline engine runs.
CACHED_COPIES: dict[str, Path] = {}


def cached_commit(source: str, loaded: str) -> str | None:
    """Offline, vLLM replaces a hub's name with the folder of its cached copy, which is named for the commit."""
    copy = Path(loaded)
    if Path(source).exists() or copy.parent.name != "snapshots":
        return None
    CACHED_COPIES[copy.name] = copy
    return copy.name


def identify(source: str, commit: str | None, adapter: str | None = None) -> dict[str, str]:
    """The revision is a hub's commit, or a digest of what is on disk."""
    path, name = Path(source), str(commit or source)
    revision = digest(path) if path.exists() else name
    if adapter:
        revision += f"+{digest(Path(adapter))}"
    SOURCES[revision] = path if path.is_dir() else name
    return {"revision": revision}


def digest(path: Path) -> str:
    files = _files(path) if path.is_dir() else [path]
    with ThreadPoolExecutor(_READERS) as readers:
        contents = readers.map(_file_digest, files)
        listing = [(str(file.relative_to(path)), content) for file, content in zip(files, contents, strict=True)]
    return f"sha256:{hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:40]}"


def _files(model: Path) -> list[Path]:
    """Only the folder and its sentence-transformers modules are loaded, and not others, such as old checkpoints."""
    listing = model / "modules.json"
    modules = json.loads(listing.read_bytes()) if listing.exists() else []
    folders = sorted({model, *(model / module["path"] for module in modules)})
    return [path for folder in folders for path in sorted(folder.glob("*")) if path.is_file()]


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
