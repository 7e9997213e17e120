"""Folders of documents at size. `benchmarks.size` runs these cases."""

import json
import re
import textwrap
import time
from functools import partial

import psutil

from benchmarks.harness import fake, meanwhile, peak_megabytes, service
from tests.support.documents import lines, pdf
from tests.support.fake_engine import answer_to

_PAGES, _PAGE_BYTES = 3, 1500


def _pages(prompt, number):
    texts = (" ".join(prompt(number * _PAGES + page, _PAGE_BYTES).split()) for page in range(_PAGES))
    return ["\n".join(textwrap.wrap(text)) for text in texts]


def _run(cluster, folder):
    """The result's rows, and the figures. A parser lives only while the job is planned, so its memory is sampled."""
    client, saved, parsers = cluster.client, cluster.folder / "out.jsonl", [0]
    cluster.ready(cluster.worker())

    def sample():
        for child in psutil.Process().children(recursive=True):
            try:
                if any(word.endswith("documents.parser") for word in child.cmdline()):
                    parsers.append(child.memory_info().rss)
            except psutil.Error:
                continue
        time.sleep(0.5)

    began = time.perf_counter()
    with meanwhile(sample):
        client.download(client.wait(client.create_job(input=folder, model="fake", prompt="{{ text }}")).id, saved)
    figures = {"seconds": round(time.perf_counter() - began, 1), "parser_mb": round(max(parsers) / 1e6)}
    return map(json.loads, saved.open()), figures | {"peak_mb": peak_megabytes(cluster)}


def many(prompt, ending, count):
    with service(fake(batch_size=256)) as cluster:
        (folder := cluster.folder / "documents").mkdir()
        for n in range(count):
            pages = _pages(prompt, n)
            (folder / f"{n:06}.{ending}").write_bytes(pdf(*pages) if ending == "pdf" else "\n\n".join(pages).encode())
        rows, figures = _run(cluster, folder)
        for n, row in zip(range(count), rows, strict=True):
            assert (row["path"], row["output"]) == (f"{n:06}.{ending}", answer_to("\n\n".join(_pages(prompt, n))))
        return figures


def awkward():
    """A file that is too large, one that is too slow, and a good one."""
    with service(fake()) as cluster:
        (folder := cluster.folder / "documents").mkdir()
        (folder / "a.pdf").write_bytes(bytes(300 * 2**20))
        slow = pdf(lines("Heavy") + b"0 0 1 1 re f " * 200_000, *[""] * 4999)
        # Every page draws the first one's content.
        (folder / "b.pdf").write_bytes(re.sub(rb"(?<=/Contents )\d+", lambda found: b"7".ljust(len(found[0])), slow))
        (folder / "c.pdf").write_bytes(pdf("Fine"))
        rows, figures = _run(cluster, folder)
        huge, slow, fine = (row["error"] for row in rows)
        assert "max_document_bytes" in huge and "max_document_seconds" in slow and fine is None
        return figures


def cases(prompt):
    sizes = {"10k": 10_000, "100k": 100_000}
    folders = {
        f"{ending}-{size}": partial(many, prompt, ending, sizes[size]) for ending in ("txt", "pdf") for size in sizes
    }
    return folders | {"awkward-documents": awkward}
