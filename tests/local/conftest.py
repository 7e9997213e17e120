from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from headrace.local.install.programs import server_programs
from tests.support import fake_engine
from tests.support.batches import jsonl, request

PROMPTS = [f"{n:02} {'WAIT' if n % 2 else 'go'}" for n in range(60)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "a folder, née d'été"
    folder.mkdir()
    monkeypatch.chdir(folder)
    options = {name: str(tmp_path / name) for name in ("gate", "journal")}
    (folder / "headrace.toml").write_text(
        f'lease_seconds = 2\n[models.fake]\nengine = "{fake_engine.NAME}"\n[models.fake.options]\n'
        + "".join(f'{name} = "{path}"\n' for name, path in options.items())
    )
    (folder / "in.jsonl").write_text(jsonl(request(str(n), prompt) for n, prompt in enumerate(PROMPTS)))
    return folder


@pytest.fixture
def runs(monkeypatch):
    """The `runs` folder of a home that no other test writes to. Postgres' user could not enter `tmp_path`."""
    servers = server_programs().parent
    with TemporaryDirectory() as name:
        own_home = Path(name)
        own_home.chmod(0o755)
        (own_home / "servers").symlink_to(servers)
        monkeypatch.setenv("HEADRACE_HOME", name)
        yield own_home / "runs"
