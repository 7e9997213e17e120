"""Tables whose log says which rows are live."""

import json
import struct
import sys
import zlib
from datetime import date

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from headrace.base.errors import BadInput
from headrace.client.folders import write_archive
from tests.formats.tables.test_folders import part
from tests.formats.tables.test_reading import read
from tests.support.tables import tried

DAY = date(2026, 3, 1)


@pytest.mark.parametrize("configuration", [None, {"delta.columnMapping.mode": "name"}], ids=["plain", "mapped"])
def test_only_the_live_rows_are_read_with_their_partitions_types(tmp_path, configuration):
    rows = [{"text": text, "by": {"age": 4}, "team": "a/b c", "day": DAY} for text in ("gone", "old", "kept")]
    lake = tmp_path / "lake"
    write_deltalake(lake, pa.Table.from_pylist(rows), partition_by=["team", "day"], configuration=configuration)
    table = DeltaTable(lake)
    table.delete("text = 'gone'")
    table.create_checkpoint()
    table.update({"text": "'new'"}, predicate="text = 'old'")
    write_archive(lake, tmp_path / "lake.zip")
    for given in (lake, tmp_path / "lake.zip"):
        seen = tried(given, "{{ text }} {{ by.age }} {{ team }} {{ day }}")
        assert sorted(seen.prompts) == ["kept 4 a/b c 2026-03-01", "new 4 a/b c 2026-03-01"]
        assert (seen.detected, seen.warnings) == ({"format": "delta", "version": 2, "files": 1}, [])


def test_rows_come_in_the_order_of_their_writing_with_later_columns_null(tmp_path):
    write_deltalake(tmp_path, pa.table({"text": ["a"]}))
    write_deltalake(tmp_path, pa.table({"text": ["b"], "n": [1]}), mode="append", schema_mode="merge")
    assert read(tmp_path) == [{"text": "a", "n": None}, {"text": "b", "n": 1}]


def commit(folder, **changes):
    """Replaces the table's one file by the same file with these changes."""
    lines = (folder / f"_delta_log/{0:020}.json").read_text().splitlines()
    (added,) = (action["add"] for action in map(json.loads, lines) if "add" in action)
    actions = [{"remove": {"path": added["path"], "dataChange": True}}, {"add": added | changes}]
    (folder / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, actions)))


@pytest.fixture
def lake(tmp_path):
    rows = pa.table({"text": list(map(str, range(6000)))})
    write_deltalake(tmp_path, rows, configuration={"delta.enableDeletionVectors": "true"})
    return tmp_path


def test_rows_that_a_deletion_vector_removes_are_not_read(lake):
    # Delta's magic number, and then one Roaring bitmap that has one array of two rows.
    bitmap = struct.pack("<IQI IIHHI HH", 1681511377, 1, 0, 12346, 1, 0, 1, 16, 1, 5000)
    stored = b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (lake / "deletion_vector_00000000-0000-0000-0000-000000000000.bin").write_bytes(stored)
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1, "sizeInBytes": len(bitmap), "cardinality": 2}
    commit(lake, deletionVector=vector)
    assert tried(lake).prompts == [str(n) for n in range(6000) if n not in (1, 5000)]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"path": "absent.parquet"}, "names 'absent.parquet', which is not in the folder"),
        ({"deletionVector": {"storageType": "p", "pathOrInlineDv": "file:///absent"}}, "outside the table"),
        ({"size": "large"}, "Delta log file is damaged"),
    ],
)
def test_a_log_that_does_not_fit_its_folder_is_refused(lake, changes, said):
    commit(lake, **changes)
    with pytest.raises(BadInput, match=said):
        tried(lake)


def test_without_the_extra_a_delta_table_is_refused(lake, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(BadInput, match=r"updated or deleted would run.*headrace\[delta\]"):
        tried(lake)


@pytest.mark.parametrize(
    ("log", "said"),
    [
        ("t/.hoodie/_", "t/ is a table of Hudi. Its log is not read"),
        ("t/metadata/v1.metadata.json", "t/ is a table of Iceberg. Its log is not read"),
        ("t/_delta_log/0.json", "t/ is a table of Delta Lake, among other files"),
    ],
)
def test_a_folder_whose_log_would_go_unread_is_refused(log, said):
    folder = {log: "{}", "t/data/a.parquet": part(text=["a"]), "other/b.parquet": part(text=["b"])}
    with pytest.raises(BadInput, match=said):
        tried(folder)
    assert tried(folder, files="other/*").prompts == ["b"]
