"""From a flawed result to a good one, in a browser, on real vLLM."""

import csv

import pytest
from playwright.sync_api import expect

from tests.support.browser import button, choose, chromium, figure, fill, launched, link, sign_in, tab

CITIES = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome"}
LABELS = [f"The capital is {city}" for city in CITIES.values()]


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def saved_rows(page):
    with page.expect_download() as download:
        link(page, "↓ CSV").click()
    return download.value.suggested_filename, list(csv.DictReader(download.value.path().read_text().splitlines()))


def test_from_an_upload_through_cut_off_answers_to_a_complete_download(browser, cluster):
    with tab(browser, cluster) as page:
        sign_in(page, "/#/new")
        choose(page, "country\n" + "".join(f"{country}\n" for country in CITIES), "countries.csv")
        fill(page, {"Model": "smol", "Prompt": "What is the capital of {{ country }}?", "Answer": "choices"})
        fill(page, {"Choices": ", ".join([*LABELS, "Nobody knows"]), "Max tokens": 1})
        button(page, "Launch").click()
        button(page, "Cut off 3").click(timeout=120_000)
        link(page, "Open row 2").click()
        expect(page.get_by_text("What is the capital of Japan?")).to_be_visible()
        expect(page.get_by_text("cut_off: The answer reached max_tokens")).to_be_visible()
        page.go_back()
        link(page, "Retry").click()
        expect(page.get_by_text("3 of 3 rows will run.")).to_be_visible()
        fill(page, {"Max tokens": 32})
        button(page, "Run again").click()
        expect(button(page, "Whole 3")).to_be_visible(timeout=120_000)
        name, rows = saved_rows(page)
    assert name == "countries-results.csv"
    assert [(row["country"], row["output"], row["error"]) for row in rows] == [
        (country, label, "") for country, label in zip(CITIES, LABELS, strict=True)
    ]


def test_from_a_few_gold_rows_through_two_prompts_and_their_comparison_to_the_whole_table(browser, cluster):
    countries = list(CITIES) * 6
    lines = [f"{n},{country},{CITIES[country] if n < 12 else ''}\n" for n, country in enumerate(countries)]
    with tab(browser, cluster) as page:
        sign_in(page, "/#/new")
        choose(page, "order,country,capital\n" + "".join(lines), "orders.csv")
        # The first prompt forgets the country, so the model can only guess.
        fill(page, {"Model": "smol", "Prompt": "Order {{ order }}. What is the capital?", "Answer": "choices"})
        fill(page, {"Choices": ", ".join(CITIES.values()), "Gold": "capital"})
        button(page, "Try up to 200 rows with gold").click()
        link(page, "Open the trial").click(timeout=120_000)
        expect(figure(page, "Accuracy")).to_contain_text("of 12 rows")
        first = page.client.job(page.url.rpartition("/")[2])
        link(page, "Try a change").click()
        fill(page, {"Prompt": "Order {{ order }}. What is the capital of {{ country }}?"})
        button(page, "Try up to 200 rows with gold, and compare").click()
        expect(page.get_by_text("B is better, by more than chance would explain")).to_be_visible(timeout=120_000)
        button(page, f"Fixed: {12 - first.score['correct']} rows").click()
        expect(page.locator(".changes tbody tr").first).to_contain_text("right")
        launched(page, "Run the whole table with B")
        expect(figure(page, "Accuracy")).to_contain_text("12 of 12 rows")
        expect(figure(page, "Answered")).to_have_text("1812 reused")
        name, rows = saved_rows(page)
    assert (name, [row["output"] for row in rows]) == ("orders-results.csv", [CITIES[each] for each in countries])
