"""Rows with their own settings, against real vLLM."""

from tests.support.batches import request, text_of
from tests.support.real import chat, run


def test_each_row_has_its_own_settings(cluster):
    seeded = {"n": 3, "temperature": 1, "seed": 7, "top_p": 0.8, "repetition_penalty": 1.05}
    rows = [
        chat("short", max_tokens=2, ignore_eos=True),
        chat("three", **seeded),
        chat("nulls", stop=None, logprobs=None, response_format=None),
        chat("bare url", url="/chat/completions", logprobs=True, top_logprobs=2),
        chat("no cap", max_tokens=None, ignore_eos=True),
        chat("nul", "x\x00y"),
    ]
    _, output, errors = run(cluster, rows)
    short, three, _, logprobs, uncapped, _ = (line["response"]["body"] for line in output)
    assert errors == []
    assert (short["usage"]["completion_tokens"], uncapped["usage"]["completion_tokens"]) == (2, 24)
    assert len(three["choices"]) == 3
    assert len(logprobs["choices"][0]["logprobs"]["content"][0]["top_logprobs"]) == 2


def test_samples_are_independent_unless_seeded(cluster):
    def stories(count, **body):
        rows = [chat(str(n), "Start a story.", max_tokens=8, temperature=1.5, **body) for n in range(count)]
        return {text_of(line) for line in run(cluster, rows)[1]}

    assert len(stories(6) | stories(6)) == 12
    assert stories(1, seed=5) == stories(1, seed=5) != stories(1, seed=6)


def test_a_batch_whose_rows_are_all_rejected_still_completes(cluster):
    rows = [
        chat("a", temperature=-3),
        chat("b", max_tokens=1_000_000),
        chat("c", n="many"),
        request("d", 5, model="smol"),
    ]
    batch, _, errors = run(cluster, rows)
    assert (batch.status, batch.output_file_id, batch.request_counts.failed) == ("completed", None, 4)
    assert [line["response"]["status_code"] for line in errors] == [400] * 4
