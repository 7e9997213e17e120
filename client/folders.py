"""A local folder, sent as one zip archive."""

import os
import zipfile
from collections.abc import Iterator
from pathlib import Path


def files_of(folder: Path) -> Iterator[tuple[str, Path | None]]:
    """Each file's name in the folder, and its path. A hidden file, such as `.env` or `.git/`, has only a name."""
    return _walk(folder, "", frozenset())


def write_archive(folder: Path, archive: Path) -> None:
    # Uncompressed, so that the service reads each part in place.
    with zipfile.ZipFile(archive, "w", strict_timestamps=False) as writer:
        for name, path in files_of(folder):
            if path:
                writer.write(path, name)
            else:
                writer.writestr(name, b"")


def _is_hidden(path: Path) -> bool:
    """Some names that begin with `_` are read: a partition, Delta's log, and a photo such as `_DSC0001.JPG`."""
    if not path.name.startswith("_"):
        return path.name.startswith(".")
    is_read = "=" in path.name or path.name in ("_delta_log", "_sidecars") if path.is_dir() else "." in path.name
    return not is_read


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[tuple[str, Path | None]]:
    if folder.resolve() in above:  # A link that leads back up.
        return
    for path in sorted(folder.iterdir()):
        name = prefix + os.fsencode(path.name).decode("utf-8", "replace")
        if _is_hidden(path):
            yield f"{name}/_" if path.is_dir() else name, None
        elif path.is_dir():
            yield from _walk(path, f"{name}/", above | {folder.resolve()})
        elif path.is_file() or path.is_symlink():  # A broken link must raise an error, and not be skipped.
            yield name, path
