"""From a flawed result to a good one, in a browser, on real vLLM."""

import csv

from playwright.sync_api import expect

from tests.support.browser import button, choose, chromium, fill, link, sign_in, tab

CITIES = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome"}
LABELS = [f"The capital is {city}" for city in CITIES.values()]


def test_from_an_upload_through_cut_off_answers_to_a_complete_download(cluster):
    with chromium() as browser, tab(browser, cluster) as page:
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
        with page.expect_download() as download:
            link(page, "↓ CSV").click()
        rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
        assert download.value.suggested_filename == "countries-results.csv"
    assert [(row["country"], row["output"], row["error"]) for row in rows] == [
        (country, label, "") for country, label in zip(CITIES, LABELS, strict=True)
    ]
