"""Several files as one table."""

import gzip
import io
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace.base.errors import BadInput, BadRequest
from headrace.base.settings import Settings
from headrace.client.folders import write_archive
from headrace.jobs.options import JobOptions
from headrace.jobs.preview.reading import preview
from tests.formats.tables.test_reading import as_parquet, as_xlsx, read
from tests.support.tables import sources, tried


def part(**columns):
    return as_parquet(pa.table(columns))


def labelled(*names):
    features = {"text": {"_type": "ClassLabel", "names": names}}
    return as_parquet(pa.table({"text": [0]}, metadata={"huggingface": json.dumps({"info": {"features": features}})}))


def zipped(files, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(saved := io.BytesIO(), "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return saved.getvalue()


WRITERS = {
    "csv": lambda text: f"text\n{text}\n",
    "jsonl": lambda text: json.dumps({"text": text}),
    "parquet": lambda text: part(text=[text]),
    "xlsx": lambda text: as_xlsx(A=[["text"], [text]]),
}
EMPTY = {
    "csv": ["", "\n", "text,other\n", gzip.compress(b"")],
    "jsonl": ["", "[]", gzip.compress(b"\n")],
    "parquet": ["", part(text=pa.array([], pa.int8())), part(other=pa.nulls(0))],
    "xlsx": [as_xlsx(A=[]), as_xlsx(A=[["text"]])],
}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("one", "other"),
    [
        (pa.nulls(1), pa.array(["a"])),
        (pa.array([None], pa.float64()), pa.array(["a"])),
        (pa.array([[]]), pa.array([["a"]])),
        (pa.array([["a"]]), pa.array([["b"]], pa.large_list(pa.large_string()))),
        (pa.array([1], pa.int8()), pa.array([2**40])),
        (pa.array([1]), pa.array([0.5])),
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"])),
        (pa.array(["a"], pa.string_view()), pa.array(["b"])),
        (pa.array([{"a": None}]), pa.array([{"a": [1]}])),
        (pa.array([1], pa.timestamp("ms")), pa.array([1], pa.timestamp("us"))),
    ],
    ids=lambda column: str(column.type),
)
def test_parts_whose_types_are_compatible_are_one_table(one, other, order):
    one, other = [one, other][::order]
    seen = tried({"a.parquet": part(text=["x"], more=one), "b.parquet": part(more=other, text=["y"])})
    assert pq.read_table(io.BytesIO(seen.result("parquet")))["more"].to_pylist() == one.to_pylist() + other.to_pylist()
    assert (seen.prompts, seen.detected["widened_columns"]) == (["x", "y"], ["more"])


def test_each_part_may_have_categories_of_its_own():
    def categories(start):
        return pa.DictionaryArray.from_arrays(pa.array(range(100), pa.int8()), [str(start + n) for n in range(100)])

    result = tried({"a": part(text=categories(0)), "b": part(text=categories(100))}).result("parquet")
    assert pq.read_table(io.BytesIO(result))["text"].to_pylist() == [str(n) for n in range(200)]


def test_a_later_part_may_add_a_column():
    seen = tried({"a.csv": "text\nx\n", "b.csv": "text,tag\ny,new\n"}, "{{ text }}")
    assert [json.loads(line)["tag"] for line in seen.result("jsonl").splitlines()] == [None, "new"]
    assert seen.detected["columns_not_in_every_file"] == ["tag"]


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (part(text=["a"]), part(text=[[1]]), "Its column 'text' is list"),
        (part(text=["a"]), part(text=[1.5]), "Its column 'text' is double, but string"),
        (part(text=[1.5]), part(text=[2**62 + 1]), "Its column 'text' does not fit double"),
        (part(text=["a"], one=[1]), part(text=["b"], two=[2]), "Its columns, .* differ"),
        (part(text=["a"], one=[1]), part(one=[2]), "The table has no column or field 'text'"),
        (part(text=["a"]), '{"text": "b"}', "It is jsonl"),
        ('{"text": "a"}', "text\nb\n", "It is csv"),
        (labelled("no", "yes"), labelled("yes", "no"), "Its column 'text' has other class labels"),
        ("id,text\n1,a\n", "2,b\n", "The table has no column or field 'text'"),
        ("text\na\n", 'text\n"b\n', "Line 2 opens a quote"),
        (part(text=["a"]), part(text=["b"])[:-9], "The Parquet file is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_its_file_and_a_pattern_leaves_that_out(first, second, words):
    files = {"one/a": first, "two/b": second}
    with pytest.raises(BadRequest, match=f"^two/b: {words}"):
        tried(files)
    seen = tried(files, files="one/*")
    assert (len(seen.prompts), seen.detected["skipped_files"]) == (1, ["two/b"])


@pytest.mark.parametrize("kind", WRITERS)
def test_empty_parts_are_skipped_and_listed(kind):
    before, after = ({f"{side}{n}": content for n, content in enumerate(EMPTY[kind])} for side in "az")
    seen = tried({**before, "m": WRITERS[kind]("x"), **after})
    assert (seen.prompts, sorted(seen.detected["empty_files"])) == (["x"], [*before, *after])
    with pytest.raises(BadInput, match="no rows"):
        tried(before)


@pytest.mark.parametrize("kind", WRITERS)
def test_partitions_give_columns_in_every_format(kind):
    paths = {"a": "lang=en/day=1%2F2/0", "b": "lang=__HIVE_DEFAULT_PARTITION__/day=3/0", "c": "lang=fr/0"}
    seen = tried({path: WRITERS[kind](text) for text, path in paths.items()}, "{{ text }} {{ lang }}")
    assert seen.prompts == ["a en", "missing_field", "c fr"]
    assert [json.loads(line)["day"] for line in seen.result("jsonl").splitlines()] == ["1/2", "3", None]


@pytest.mark.parametrize("content", ["text,lang\na,own\n", '{"text": "a", "lang": "own"}'])
def test_a_files_own_column_wins_over_its_folders(content):
    assert tried({"lang=en/0": content}, "{{ lang }}").prompts == ["own"]


def test_what_is_plainly_no_part_is_skipped_and_listed():
    others = ["README.md", "LICENSE", "notes.txt", "dataset_infos.json", "plot.png", "~$open.xlsx", "_SUCCESS"]
    hidden = [".0.parquet.crc", ".1.parquet.crc", "_temporary/0.json", "_temporary/1.json"]
    seen = tried({"data/0.parquet": part(text=["a"]), **dict.fromkeys([*others, *hidden], "text\nb\n")})
    assert (seen.prompts, seen.detected["skipped_files"]) == (["a"], [*others, "*.crc", "_temporary/"])
    assert tried({"a.txt": "text\na\n", "licenses.csv": "text\nb\n", "state.csv": "text\nc\n"}).prompts == list("abc")


@pytest.mark.parametrize(
    "wanted",
    [
        {"train_test_split/train.csv": "train", "train_test_split/Test.csv": "test"},
        {"imdb_train.csv": "train", "dev/1.csv": "validation", "latest.csv": "missing_field"},
        {"data/train_sft-00000-of-00001.csv": "train_sft", "data/train_gen-00000-of-00001.csv": "train_gen"},
    ],
)
def test_a_split_is_named_as_datasets_names_it(wanted):
    files = dict.fromkeys(wanted, "text\na\n")
    assert tried(files, "{{ split }}").prompts == list(wanted.values())
    assert len(tried(files, split=next(iter(wanted.values()))).prompts) == 1


def test_every_parts_findings_are_told():
    detected = tried({"a": "id,text\n1,a\n,\n", "b": "id;text\n;\n2;b\n;\n"}).detected
    assert (detected["separator"], detected["empty_rows"], detected["in_other_files"]) == (",", 3, ["separator ';'"])


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_preview_of_many_parts_opens_only_the_first(kind):
    opened = set()
    many = sources({f"{n:03}": WRITERS[kind]("x") for n in range(100)})
    watched = [each._replace(open=lambda each=each: opened.add(each.name) or each.open()) for each in many]
    spec = JobOptions(input="", model="", prompt="{{ text }}")
    estimate = preview(watched, spec, Settings(), 0)["estimate"]
    assert (len(opened), estimate["rows_exact"]) == (8, False)
    assert 50 <= estimate["rows"] <= 100
    patient = preview(many, spec, Settings(), 60)["estimate"]
    assert (patient["rows"], patient["rows_exact"]) == (100, True)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("kind", WRITERS)
def test_a_zip_archive_is_a_folder(kind, compression):
    files = {"in/n=2/b": WRITERS[kind]("y"), "in/n=1/a": WRITERS[kind]("x"), "__MACOSX/in/._a": "\0"}
    assert tried(zipped(files, compression), "{{ n }}{{ text }}").prompts == ["1x", "2y"]


def test_an_archive_is_limited_as_one_file():
    rows = "text\n" + f"{'a' * 99}\n" * 1000
    for content in (rows, gzip.compress(rows.encode())):
        archive = zipped(dict.fromkeys("abc", content), zipfile.ZIP_DEFLATED)
        with pytest.raises(BadInput, match="250,000 bytes, the limit"):
            read(archive, settings=Settings(max_file_bytes=250_000))


def test_a_local_folders_hidden_files_are_named_and_not_sent(tmp_path):
    folder = tmp_path / "in"
    for name in (".env", ".git/config", "_temporary/0.csv", "_id=1/0.csv", "../elsewhere/1.csv"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("text\nrow\n" if "=" in name or "else" in name else "secret")
    (folder / "linked").symlink_to(tmp_path / "elsewhere")
    (folder / "loop").symlink_to(folder)
    write_archive(folder, archive := tmp_path / "in.zip")
    seen = tried(archive)
    assert (seen.prompts, seen.detected["skipped_files"]) == (["row", "row"], [".env", ".git/", "_temporary/"])
    assert b"secret" not in archive.read_bytes()
