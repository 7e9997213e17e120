"""Names the weights that an engine runs, so that a job never changes model midway."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_READERS = 8
_FORMER_BYTES = 2**22


def identify(source: str, commit: str | None, adapter: str | None = None) -> dict[str, str]:
    """A hub's commit, or a digest of what is on disk. `former_revision` is what earlier releases called the same."""
    path = Path(source)
    revision = digest(path) if path.exists() else str(commit or source)
    former = _former_digest(path) if path.is_dir() else str(commit or source)
    if adapter:
        revision += f"+{digest(Path(adapter))}"
    return {"revision": revision, "former_revision": former}


def digest(path: Path) -> str:
    files = [file for folder in _folders(path) for file in _files(folder)] if path.is_dir() else [path]
    with ThreadPoolExecutor(_READERS) as readers:
        contents = readers.map(_file_digest, files)
        listing = [(str(file.relative_to(path)), content) for file, content in zip(files, contents, strict=True)]
    return f"sha256:{hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:40]}"


def _folders(model: Path) -> list[Path]:
    """The model's own, and its sentence-transformers modules. Others, such as old checkpoints, are not loaded."""
    listing = model / "modules.json"
    modules = json.loads(listing.read_bytes()) if listing.exists() else []
    return sorted({model, *(model / module["path"] for module in modules)})


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if path.is_file())


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _former_digest(folder: Path) -> str:
    former = hashlib.sha256()
    for path in _files(folder):
        with path.open("rb") as file:
            former.update(f"{path.name} {path.stat().st_size} ".encode() + file.read(_FORMER_BYTES))
    return f"sha256:{former.hexdigest()[:40]}"
