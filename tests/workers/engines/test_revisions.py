import json

import pytest

from headrace.workers.engines.revisions import identify

HEAD = b"w" * 2**22


@pytest.fixture
def model(tmp_path):
    files = {
        "model/config.json": b"{}",
        "model/model.safetensors": HEAD + b"one",
        "model/modules.json": json.dumps([{"path": ""}, {"path": "1_Pooling"}, {"path": "2_Normalize"}]).encode(),
        "model/1_Pooling/config.json": b"mean",
        "model/checkpoint-5/model.safetensors": b"old",
        "adapter/adapter_model.safetensors": b"one",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    return tmp_path / "model"


@pytest.mark.parametrize(
    ("name", "content", "matters"),
    [
        ("model.safetensors", HEAD + b"two", True),
        ("1_Pooling/config.json", b"last", True),
        ("../adapter/adapter_model.safetensors", b"two", True),
        ("checkpoint-5/model.safetensors", b"new", False),
    ],
    ids=["the end of the weights", "a module", "the adapter", "an old checkpoint"],
)
def test_a_revision_follows_every_byte_that_is_loaded(model, name, content, matters):
    def revision():
        return identify(str(model), None, str(model.with_name("adapter")))["revision"]

    before = revision()
    (model / name).write_bytes(content)
    assert (revision() != before) == matters


def test_a_revision_does_not_depend_on_the_folders_place(model):
    before = identify(str(model), None)
    assert identify(str(model.rename(model.with_name("moved"))), None) == before
