"""Headrace, and its client alone, installed outside the checkout."""

import json
import subprocess
import sys
import tomllib
import zipfile

import pytest
from uv import find_uv_bin

from tests.support.batches import text_of
from tests.support.cluster import API_KEY, PACKAGES, ROOT, WarmCluster, outside_env
from tests.support.fake_engine import NAME, answer_to
from tests.support.manual import code_blocks
from tests.support.real import one_core

CALLING = """
import pyarrow as pa
from headrace.client import Client
print(Client().run(pa.table({"text": ["a"]}), prompt="{{ text }}")["output"][0])"""
LACKING = """
from pathlib import Path
from headrace.client import Client, Misconfigured
for call in (lambda: Client.local("smol"), lambda: Client().run(Path("tickets.csv"), prompt="{{ Ticket text }}")):
    try:
        call()
    except Misconfigured as error:
        print(error.message)"""


def run(*command, cwd, **env):
    # Python then compiles only the modules that it imports, and each of them once.
    env = outside_env() | {"PYTHONDONTWRITEBYTECODE": "", "XDG_STATE_HOME": str(cwd)} | env
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def install(folder, *requirements):
    if not (folder / ".venv").exists():
        run(find_uv_bin(), "venv", "--python", sys.executable, cwd=folder)
    pinned = ("--constraint", ROOT / "constraints.txt")
    run(find_uv_bin(), "pip", "install", "--python", ".venv/bin/python", *pinned, *requirements, cwd=folder)


def built(source):
    run(find_uv_bin(), "build", "--python", sys.executable, cwd=source)
    return next(source.glob("dist/*.whl"))


def packed(wheel):
    return {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}


@pytest.fixture(scope="module")
def wheel(repository):
    return built(repository)


@pytest.fixture(scope="module")
def client_wheel(repository):
    return built(repository / "client")


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    models = {"smol": {"engine": NAME}}
    with WarmCluster(tmp_path_factory.mktemp("service"), models) as cluster:
        cluster.coordinator()
        cluster.worker("smol")
        cluster.api()
        yield {"HEADRACE_URL": cluster.url, "HEADRACE_API_KEY": API_KEY}


def test_the_wheels_have_every_file_under_one_name(repository, wheel, client_wheel):
    files = set(run("git", "ls-files", *PACKAGES, cwd=repository).split()) - {"client/pyproject.toml"}
    assert packed(wheel) == {f"headrace/{name}" for name in files}
    assert packed(client_wheel) == {f"headrace/{name}" for name in files if name.startswith("client/")}


def test_the_client_has_the_wholes_version_and_some_of_its_dependencies():
    whole, client = (
        tomllib.loads((each / "pyproject.toml").read_text())["project"] for each in (ROOT, ROOT / "client")
    )
    assert (client["version"], client["requires-python"]) == (whole["version"], whole["requires-python"])
    assert set(client["dependencies"]) < set(whole["dependencies"])


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_client_alone_is_small_and_calls_a_service(repository, client_wheel, service, tmp_path, source):
    def python(code):
        return run(".venv/bin/python", "-P", "-c", code, cwd=tmp_path, **service)

    install(tmp_path, client_wheel if source == "wheel" else f"git+file://{repository}#subdirectory=client")
    assert sum(path.stat().st_size for path in (tmp_path / ".venv/lib").rglob("*")) < 30e6
    (tmp_path / "tickets.csv").write_text("Ticket text\nHello\n")
    (example,) = (block for block in code_blocks("python", "python.md") if "client.upload(" in block)
    python(f"from headrace.client import Client\nclient = Client()\n{example}\nclient.download(job, 'out', 'jsonl')")
    assert json.loads((tmp_path / "out").read_text())["output"] == answer_to("Summarise: Hello")
    no_server, no_frames = python(LACKING).splitlines()
    assert "`pip install .` and then `headrace setup`" in no_server and "`pip install pyarrow`" in no_frames
    install(tmp_path, "pyarrow")
    assert python(CALLING).strip() == answer_to("a")


def test_the_whole_installs_before_or_after_the_client_and_runs_the_example(repository, wheel, client_wheel, tmp_path):
    install(tmp_path, f"git+file://{repository}")
    install(tmp_path, client_wheel)
    assert "doctor" in run(".venv/bin/headrace", "--help", cwd=tmp_path)
    install(tmp_path, "--reinstall-package", "headrace", wheel)
    run(".venv/bin/headrace", "setup", cwd=tmp_path)
    alone = ("taskset", "--cpu-list", *map(str, one_core(1)))
    run(*alone, ".venv/bin/headrace", "run", ROOT / "examples/batch.jsonl", "-o", "out.jsonl", cwd=tmp_path)
    lines = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert len(lines) == 12
    assert "Paris" in text_of(lines[0])
