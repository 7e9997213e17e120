import pytest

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
