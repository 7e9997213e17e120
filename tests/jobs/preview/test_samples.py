from headrace.base.settings import Settings
from headrace.client.sampling import drawn_rows
from headrace.jobs.options import JobOptions, Output
from headrace.jobs.preview.reading import preview
from tests.support.tables import sources

ROWS = "text\n" + "".join(f"row {n:05}\n" for n in range(20_000))


def previewed(content, seconds, **asked):
    options = JobOptions(input="", model="", prompt="{{ text }}", **asked)
    return preview(sources(content), options, Settings(), seconds)


def test_a_preview_shows_and_counts_the_rows_that_the_job_will_draw():
    seen = previewed(ROWS, 600, sample=30, seed=4)
    shown = [prompt["messages"][0]["content"] for prompt in seen["prompts"]]
    assert shown == [f"row {n:05}" for n in drawn_rows(20_000, 30, 4)[:5]]
    estimate = seen["estimate"]
    assert (estimate["rows"], estimate["rows_exact"], estimate["rows_counted"], seen["warnings"]) == (30, True, 30, [])
    assert estimate["input_tokens"] == previewed(ROWS, 600, limit=30)["estimate"]["input_tokens"]


def test_with_no_time_a_preview_reads_only_the_start_and_says_so():
    seen = previewed(ROWS + '"never closed', 0, sample=30)
    assert (seen["estimate"]["rows"], seen["estimate"]["rows_exact"]) == (30, True)
    assert "from the first 4,096 rows" in seen["warnings"][0] and "sampled_from" not in seen["detected"]
    assert not previewed(ROWS, 0, sample=10**9)["estimate"]["rows_exact"]


def test_a_sample_has_no_more_rows_than_the_table_or_the_limit():
    assert previewed("text\na\nb\n", 0, sample=5)["estimate"]["rows"] == 2
    assert previewed(ROWS, 0, sample=5, limit=3)["estimate"]["rows"] == 3


def test_a_row_that_is_not_drawn_need_not_fit_a_workbook():
    (drawn,) = drawn_rows(2, 1, 0)
    texts = ["short" if row == drawn else "x" * 40_000 for row in range(2)]
    seen = previewed("\n".join(["text", *texts]), 0, sample=1, output=Output("xlsx"))
    assert seen["prompts"][0]["messages"][0]["content"] == "short"
