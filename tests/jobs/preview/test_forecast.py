import pytest

from headrace.jobs.options import JobOptions
from headrace.jobs.preview.forecast import History, Spell, forecast


def spell(requests, read, written):
    """Of a worker that takes 1 ms to read a token, 9 to write one, 25 for a request and 25 for a step."""
    steps = written * max(1, requests / 256)
    return Spell(
        (requests * (read + 9 * written + 25) + 25 * steps) / 1000, requests, requests * read, 0, requests * written
    )


def predicted(spells, read, written, workers=1):
    params = {"max_tokens": written, "ignore_eos": True}
    estimate = {"rows": 1000, "rows_to_run": 1000, "input_tokens": 1000 * read, "unshared_input_tokens": 0}
    return forecast(JobOptions(input="", model="", params=params), estimate, History(spells, [], workers))["seconds"]


def test_a_job_like_an_earlier_one_goes_at_its_pace_on_each_worker():
    assert predicted([spell(50, 100, 20)], 100, 20) == pytest.approx(307, rel=0.05)
    assert predicted([spell(500, 100, 20)], 100, 20, workers=4) == pytest.approx(307 / 4, rel=0.01)


def test_unlike_jobs_give_the_prices_for_another():
    spells = [spell(100, 500, 1), spell(100, 20, 200), spell(1000, 10, 1)]
    assert predicted(spells, 300, 30) == pytest.approx(595, rel=0.1)


def test_one_spell_that_stalled_does_not_count():
    usual = spell(500, 100, 20)
    stalled = usual._replace(seconds=usual.seconds * 1.9)
    assert predicted([usual, usual, stalled], 100, 20) == pytest.approx(307, rel=0.01)


def test_a_trial_with_a_long_cached_prompt_outweighs_a_longer_history_without():
    plain = Spell(seconds=10, requests=10_000, input_tokens=200_000, cached_tokens=0, output_tokens=10_000)
    trial = Spell(seconds=3, requests=1000, input_tokens=500_000, cached_tokens=480_000, output_tokens=1000)
    estimate = {"rows": 10_000, "rows_to_run": 10_000, "input_tokens": 5_000_000, "unshared_input_tokens": 200_000}
    spec = JobOptions(input="", model="", params={"max_tokens": 1})
    assert forecast(spec, estimate, History([plain, trial], [], 1))["seconds"] == pytest.approx(30, rel=0.05)
    assert "guess" in forecast(spec, estimate, History([plain], [], 1))["time_note"]
