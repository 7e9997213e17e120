"""Hands documents to processes that parse them, and turns a process's death into its file's fault."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import IO

import msgspec

from headrace.base.errors import Unavailable
from headrace.base.settings import MIB
from headrace.formats.checkpoints import checkpoint
from headrace.formats.tables.documents import parser
from headrace.formats.tables.documents.kinds import Kind
from headrace.formats.tables.documents.pages import Page, Wanted

_CHECK_SECONDS = 0.2
# The kernel kills a process that takes a container's last memory.
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP, signal.SIGKILL)


class _Process(ExitStack):
    def __init__(self, scratch_dir: Path | None) -> None:
        super().__init__()
        self._file = self.enter_context(tempfile.TemporaryFile(buffering=0, dir=scratch_dir))  # noqa: SIM115
        self._pipe, theirs = Pipe()
        self.enter_context(self._pipe)
        with theirs:
            self.child = subprocess.Popen(
                # -P keeps the current folder off the import path.
                [sys.executable, "-P", "-m", parser.__name__, str(self._file.fileno())],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                pass_fds=[self._file.fileno()],
                # A thread for each core would use up the limit on memory.
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
        self.callback(self.child.wait)
        self.callback(self.child.kill)

    def hold(self, file: IO[bytes]) -> None:
        with open(self._file.fileno(), "wb", closefd=False) as held:
            held.seek(0)
            held.truncate()
            shutil.copyfileobj(file, held, MIB)
        self._file.seek(0)

    def ask(self, kind: Kind, wanted: Wanted) -> None:
        with suppress(ConnectionError):  # `next_page` finds a death.
            self._pipe.send_bytes(msgspec.msgpack.encode((kind, wanted)))

    def next_page(self) -> Page | None:
        """Raises EOFError or OSError if the process has died."""
        while not self._pipe.poll(_CHECK_SECONDS):
            checkpoint()
        page: Page | None = msgspec.msgpack.decode(self._pipe.recv_bytes(), type=Page | None)
        return page


class Parsers(ExitStack):
    """There is a process for each file that has been begun and not yet read to its end."""

    def __init__(self, wanted: Wanted, scratch_dir: Path | None) -> None:
        super().__init__()
        self._wanted = wanted
        self._scratch_dir = scratch_dir
        self._idle: list[_Process] = []

    def begin(self, file: IO[bytes], kind: Kind) -> Iterator[Page]:
        """The work starts at once."""
        if not self._idle:
            self._idle.append(self.enter_context(_Process(self._scratch_dir)))
        self._idle[-1].hold(file)
        self._idle[-1].ask(kind, self._wanted)
        return self._pages(self._idle.pop())

    def _pages(self, process: _Process) -> Iterator[Page]:
        done, count = 0, 0
        try:
            while page := process.next_page():
                done, count = page.number or 0, page.count
                yield page
        except (EOFError, OSError):
            fault = self._cause_of(process.child.wait())
            process.close()
        else:
            self._idle.append(process)
            return
        if not count:
            yield Page(fault=fault)
        elif done:
            fault = f"Reading stopped at page {done + 1:,}. {fault}"
            yield from (Page(number, count, fault=fault) for number in range(done + 1, count + 1))

    def _cause_of(self, code: int) -> str:
        if -code == signal.SIGPROF:
            limit = "the limit (max_document_seconds)"
            if self._wanted.is_hurried:
                limit = "which is all that a preview waits. The job waits longer"
            return f"The file takes more than {self._wanted.max_document_seconds:g} seconds to read, {limit}."
        if -code in _CRASHES:
            memory = f"needs too much memory: the limit for one file is {parser.MAX_MEMORY:,} bytes"
            return f"The file crashed its reader. It is damaged, or {memory}."
        # The file is not to blame, so its row must not fail for good.
        raise Unavailable(f"The process that reads documents ended with the code {code}. The log may say why.")
