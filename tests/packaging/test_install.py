"""Headrace installed outside the checkout."""

import json
import shutil
import subprocess
import sys
import zipfile

import pytest
from uv import find_uv_bin

from tests.support.batches import text_of
from tests.support.cluster import PACKAGES, ROOT, outside_env
from tests.support.real import one_core


def run(*command, cwd):
    # Python then compiles only the modules that it imports, and each of them once.
    env = outside_env() | {"PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    run(find_uv_bin(), "build", "--python", sys.executable, cwd=source)
    return next(source.glob("dist/*.whl"))


def test_the_wheel_has_every_file_under_one_name(wheel):
    files = {path for package in PACKAGES for path in (ROOT / package).rglob("*.*") if "__pycache__" not in path.parts}
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == {f"headrace/{path.relative_to(ROOT)}" for path in files}


def test_the_wheel_runs_the_example_on_real_vllm(wheel, tmp_path):
    run(find_uv_bin(), "venv", "--python", sys.executable, cwd=tmp_path)
    install = (find_uv_bin(), "pip", "install", "--python", ".venv/bin/python")
    run(*install, "--constraint", ROOT / "constraints.txt", wheel, cwd=tmp_path)
    run(".venv/bin/headrace", "setup", cwd=tmp_path)
    alone = ("taskset", "--cpu-list", *map(str, one_core(1)))
    run(*alone, ".venv/bin/headrace", "run", ROOT / "examples/batch.jsonl", "-o", "out.jsonl", cwd=tmp_path)
    lines = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert len(lines) == 12
    assert "Paris" in text_of(lines[0])
