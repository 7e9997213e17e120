import pytest

from headrace.jobs.options import JobOptions
from headrace.jobs.preview.forecast import BusyPeriod, History, forecast


def period(requests, read, written):
    """Of a worker that takes 1 ms to read a token, 9 to write one, 25 for a request and 25 for a step."""
    steps = written * max(1, requests / 256)
    return BusyPeriod(
        (requests * (read + 9 * written + 25) + 25 * steps) / 1000, requests, requests * read, 0, requests * written
    )


def predicted(periods, read, written, workers=1):
    params = {"max_tokens": written, "ignore_eos": True}
    tokens = {"rows_to_run": 1000, "input_tokens": 1000 * read, "unshared_input_tokens": 0}
    options = JobOptions(input="", model="", params=params)
    return forecast(options, 1000, tokens, History(periods, [], workers))["seconds"]


def test_a_job_like_an_earlier_one_goes_at_its_pace_on_each_worker():
    assert predicted([period(50, 100, 20)], 100, 20) == pytest.approx(307, rel=0.05)
    assert predicted([period(500, 100, 20)], 100, 20, workers=4) == pytest.approx(307 / 4, rel=0.01)


def test_unlike_jobs_give_the_prices_for_another():
    periods = [period(100, 500, 1), period(100, 20, 200), period(1000, 10, 1)]
    assert predicted(periods, 300, 30) == pytest.approx(595, rel=0.1)


def test_one_period_that_stalled_does_not_count():
    usual = period(500, 100, 20)
    stalled = usual._replace(seconds=usual.seconds * 1.9)
    assert predicted([usual, usual, stalled], 100, 20) == pytest.approx(307, rel=0.01)


def test_a_trial_with_a_long_cached_prompt_outweighs_a_longer_history_without():
    plain = BusyPeriod(seconds=10, requests=10_000, input_tokens=200_000, cached_tokens=0, output_tokens=10_000)
    trial = BusyPeriod(seconds=3, requests=1000, input_tokens=500_000, cached_tokens=480_000, output_tokens=1000)
    tokens = {"rows_to_run": 10_000, "input_tokens": 5_000_000, "unshared_input_tokens": 200_000}
    options = JobOptions(input="", model="", params={"max_tokens": 1})
    assert forecast(options, 10_000, tokens, History([plain, trial], [], 1))["seconds"] == pytest.approx(30, rel=0.05)
    assert "guess" in forecast(options, 10_000, tokens, History([plain], [], 1))["time_note"]
