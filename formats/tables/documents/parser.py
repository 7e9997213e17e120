"""The process that parses documents. A file that crashes a library, or hangs it, ends only this process.

Its argument is the descriptor of the file that holds each document in turn. Each request on its input is answered on
its output, with a message for each row and then a null.
"""

import os
import pkgutil
import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import IO

import msgspec

from headrace.formats.tables.documents.kinds import Kind
from headrace.formats.tables.documents.pages import Page, Unreadable, Wanted, too_much_text

MAX_MEMORY = 2 * 2**30
# Each is imported when its first file comes, since a preview waits for this process to start.
READERS = {
    Kind.PDF: "pdf:read_pdf",
    Kind.WORD: "markup:read_word",
    Kind.HTML: "markup:read_html",
    Kind.TIFF: "tiff:read_tiff",
}
# A long file earns this much time back with each page that it gives.
_SECONDS_A_PAGE = 1


def _rows(file: IO[bytes], kind: Kind, wanted: Wanted) -> Iterator[Page]:
    read = pkgutil.resolve_name(f"{__package__}.{READERS[kind]}")
    left = wanted.max_document_seconds
    # The timer counts only this process's own work, so a busy machine fails no file. Its signal ends the process.
    signal.setitimer(signal.ITIMER_PROF, left)
    try:
        for page in read(file, wanted):
            is_too_large = page.size() > wanted.max_line_bytes
            yield page.failed(str(too_much_text(wanted.max_line_bytes))) if is_too_large else page
            left, _ = signal.getitimer(signal.ITIMER_PROF)
            signal.setitimer(signal.ITIMER_PROF, min(left + _SECONDS_A_PAGE, wanted.max_document_seconds))
    except Unreadable as fault:
        yield Page(fault=str(fault))
    except MemoryError:
        yield Page(fault=f"The file needs more than {MAX_MEMORY:,} bytes of memory, the limit for one file.")
    except ImportError:
        raise
    except Exception as error:  # A library may raise anything for a damaged file.
        yield Page(fault=f"The file is damaged, or is not {kind}: {error!a:.200}.")
    signal.setitimer(signal.ITIMER_PROF, 0)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # The limit may be lower already.
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    requests, replies = Connection(0), Connection(os.dup(1))
    os.dup2(2, 1)  # What a library prints must not be taken for a reply.
    with suppress(EOFError, BrokenPipeError):
        while True:
            kind, wanted = msgspec.msgpack.decode(requests.recv_bytes(), type=tuple[Kind, Wanted])
            with open(int(sys.argv[1]), "rb", closefd=False) as file:
                for page in _rows(file, kind, wanted):
                    replies.send_bytes(msgspec.msgpack.encode(page))
            replies.send_bytes(msgspec.msgpack.encode(None))


if __name__ == "__main__":
    main()
