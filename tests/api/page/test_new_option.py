"""A copy of the source, with two more lines in JobOptions, offers two more options everywhere."""

import re
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from headrace.client import ApiError, Client
from headrace.local.stack.process import Process, free_port
from tests.support.browser import button, choose, field, fill, sign_in, tab
from tests.support.cluster import API_KEY, HEADRACE, PACKAGES, ROOT, outside_env

LAST_OPTION = "    priority: Priority = 0\n"
NEW_OPTIONS = """\
    zest: Annotated[int | None, option("Zest", "How lively to be.", retry=Retry.INHERITED, le=9)] = None
    polite: Annotated[bool, option("Polite", "Say please.")] = True
"""


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def trial(service, tmp_path_factory):
    """One more api for the running service, from the changed source."""
    folder = tmp_path_factory.mktemp("source")
    for package in PACKAGES:
        shutil.copytree(ROOT / package, folder / "headrace" / package)
    options = folder / "headrace/jobs/options.py"
    options.write_text(options.read_text().replace(LAST_OPTION, LAST_OPTION + NEW_OPTIONS))
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    env = service.env | {"PYTHONPATH": f"{folder}:{ROOT}", "HEADRACE_URL": url}
    api = Process("api", [*HEADRACE, "api", "--port", str(port)], folder / "api.log", env)
    api.start()
    try:
        api.wait_until(lambda: is_listening(port))
        with Client(url, API_KEY) as client:
            yield SimpleNamespace(url=url, env=outside_env() | env, client=client, key_for=service.key_for)
    finally:
        api.stop()


def output_of(trial, *command, cwd=None):
    return subprocess.run(command, env=trial.env, cwd=cwd, stdout=subprocess.PIPE, text=True, check=True).stdout


def new_options(job):
    return job.raw["settings"]["zest"], job.raw["settings"]["polite"]


def test_the_api_and_the_client_take_it_within_its_limit_and_as_a_retry_may(trial, cluster):
    client, asked = trial.client, {"input": cluster.upload("text\nHi\n"), "model": "fake", "prompt": "{{ text }}"}
    job = client.wait(client.create_job(**asked, zest=3, polite=False))
    assert new_options(job) == new_options(client.retry(job)) == (3, False)
    assert new_options(client.retry(job, zest=4)) == (4, False)
    with pytest.raises(ApiError, match="Invalid 'zest'"):
        client.create_job(**asked, zest=10)
    with pytest.raises(ApiError, match="Unknown parameter: 'polite'"):
        client.retry(job, polite=True)
    with pytest.raises(ApiError, match="Unknown parameter: 'zest'"):
        cluster.client.create_job(**asked, zest=3)


def test_it_has_a_flag(trial, tmp_path):
    assert re.search(r"--zest <int> +How lively to be\.", output_of(trial, *HEADRACE, "run", "--help"))
    (tmp_path / "in.csv").write_text("text\nHi\n")
    flags = ["-m", "fake", "--prompt", "{{ text }}", "--zest", "5", "--no-polite"]
    job_id = output_of(trial, *HEADRACE, "submit", tmp_path / "in.csv", *flags).strip()
    assert new_options(trial.client.job(job_id)) == (5, False)


def test_it_is_in_the_manual_and_the_clients_type_hints(trial, tmp_path):
    for folder in ("docs", "client"):
        (tmp_path / folder).mkdir()
    output_of(trial, sys.executable, "-P", "-m", "tests.support.job_options", cwd=tmp_path)
    row = "| `zest` | `--zest` | How lively to be. | integer, up to 9 |  | inherits |"
    assert row in (tmp_path / "docs/options.md").read_text()
    hints = (tmp_path / "client/options.py").read_text()
    assert (hints.count("zest: int | None"), hints.count("polite: bool")) == (2, 1)


def test_it_is_on_the_forms_of_a_job_and_a_retry(trial, browser):
    with tab(browser, trial) as page:
        sign_in(page, "/#/new")
        choose(page, "text\nHi\n")
        page.get_by_text("More settings").click()
        fill(page, {"Prompt": "{{ text }}", "Zest": 7})
        field(page, "Polite").uncheck()
        button(page, "Launch").click()
        page.wait_for_url("**/#/jobs/*")
        job = page.client.wait(page.url.rpartition("/")[2])
        assert new_options(job) == (7, False)

        page.goto(f"/#/jobs/{job.id}/retry")
        expect(field(page, "Zest")).to_have_value("7")
        expect(field(page, "Polite")).to_have_count(0)
        fill(page, {"Zest": 8})
        button(page, "Run again").click()
        page.wait_for_url("**/#/jobs/*")
        assert new_options(page.client.job(page.url.rpartition("/")[2])) == (8, False)
