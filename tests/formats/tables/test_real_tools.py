"""Files that pandas, Polars, DuckDB and `datasets` wrote, and results that they read back."""

import io
import json

import pyarrow.parquet as pq
import pytest

from headrace.base.errors import BadInput, BadRequest
from tests.support.data_tools import with_tools
from tests.support.tables import tried

TEXTS = ['card "declined", twice', "parcel\nlate", "Café c:\\x\\"]
ORIENTS = ("split", "records", "index", "columns", "table")
FREQUENCIES = (
    "Y",
    "Y-JUN",
    "Q",
    "Q-MAR",
    "M",
    "2M",
    "W",
    "W-MON",
    "W-SAT",
    "B",
    "D",
    "h",
    "min",
    "s",
    "ms",
    "us",
    "ns",
)
FILES = (
    *(f"pandas-{orient}{indent}.json" for orient in ORIENTS for indent in (0, 2)),
    *(f"pandas.{ending}" for ending in ("csv", "jsonl", "xlsx", "parquet", "feather")),
    *(f"polars.{ending}" for ending in ("csv", "json", "ndjson", "xlsx", "parquet", "arrow")),
    *(f"duckdb.{ending}" for ending in ("csv", "tsv", "json", "parquet", "csv.gz", "json.zst")),
    *(f"datasets.{ending}" for ending in ("csv", "jsonl", "parquet", "saved")),
)
FRAMES = f"""
import datasets, decimal, duckdb, json, os, pandas as pd, polars as pl
from PIL import Image

frame = pd.DataFrame(dict(id=[1, 2, 3], text={TEXTS!r}, score=[0.5, None, 2]))
rich = frame.assign(
    month=pd.period_range("2026-01", periods=3, freq="M"),
    level=pd.Categorical(["low", "high", "low"], ["low", "unused", "high"], ordered=True),
    band=pd.interval_range(0, 3),
    when=pd.date_range("2026-01-01", periods=3, tz="Europe/Paris"),
    count=pd.array([1, None, 3], "Int64"),
    price=[decimal.Decimal("1.10")] * 3,
)
rich.attrs["source"] = "tickets"
indexed = dict(
    plain=rich, named=rich.set_index("id"), sliced=rich[1:], shuffled=rich.iloc[[2, 0, 1]],
    levels=rich.set_index(["level", "id"]), months=rich.set_index("month"),
)
label = datasets.ClassLabel(names=["bad", "good"])
features = datasets.Features(
    text=datasets.Value("string"), label=label, tags=datasets.List(label), inner=dict(a=label), image=datasets.Image()
)
columns = dict(text={TEXTS!r}, label=[1, 0, -1], tags=[[0, 1], [], [1]], inner=[dict(a=1)] * 3)
dataset = datasets.Dataset.from_dict(dict(columns, image=[Image.new("RGB", (4, 4))] * 3), features)
"""
WRITE = f"""
for orient in {(*ORIENTS, "values")}:
    for indent in (0, 2):
        frame.to_json(f"pandas-{{orient}}{{indent}}.json", orient=orient, indent=indent)
frame.to_json("pandas.jsonl", orient="records", lines=True)
frame.to_csv("pandas.csv"), frame.to_excel("pandas.xlsx"), frame.to_parquet("pandas.parquet")
rich.assign(size=pd.Categorical([1, 2, 1])).to_feather("pandas.feather")
frame.set_index("text").to_json("by-text.json")
frame.assign(group=["a", "a", "b"]).set_index(["group", "id"]).to_excel("levels.xlsx")
frame.assign(text="=A2").to_excel("formulas.xlsx", engine="xlsxwriter")
frame.groupby("id").agg(dict(text=["first", "last"], score=["sum"])).to_csv("two-headers.csv")
frame.rename(columns=dict(id=0, text=1, score=2)).to_parquet("numbered.parquet")
for name, each in indexed.items():
    each.to_parquet(f"{{name}}.parquet")
rich.assign(week=pd.array([1, 1, 2], "Int64")).to_parquet("weeks", partition_cols=["week"])
os.mkdir("chunks")
rich[:1].to_parquet("chunks/0.parquet"), rich[1:].assign(count=1.5).to_parquet("chunks/1.parquet")

polars = pl.from_pandas(frame)
polars.write_csv("polars.csv"), polars.write_json("polars.json"), polars.write_ndjson("polars.ndjson")
polars.write_excel("polars.xlsx", column_totals=["score"]), polars.write_parquet("polars.parquet")
polars.with_columns(kind=pl.Series(["a", "b", "a"], dtype=pl.Categorical)).with_columns(
    kinds=pl.concat_list("kind"), inner=pl.struct("kind")
).write_ipc("polars.arrow")
for ending in ("csv", "tsv", "json", "parquet", "csv.gz", "json.zst"):
    duckdb.sql(f"COPY polars TO 'duckdb.{{ending}}'")
plain = dataset.select_columns("text")
plain.to_csv("datasets.csv"), plain.to_json("datasets.jsonl")
dataset.to_parquet("datasets.parquet"), dataset.save_to_disk("datasets.saved")
datasets.DatasetDict(train=dataset, unsupervised=dataset.select([0])).save_to_disk("splits")
datasets.load_from_disk("datasets.saved").map(lambda row: dict(text="cached")).filter(bool)

gaps = pl.DataFrame(dict(text=[None, "a", None, "", "b"]))
gaps.write_csv("gaps-polars.csv"), duckdb.sql("COPY gaps TO 'gaps-duckdb.csv'")
gaps.to_pandas().to_csv("gaps-pandas.csv", index=False), gaps.to_pandas().to_excel("gaps-pandas.xlsx", index=False)

parted = polars.with_columns(lang=pl.Series(["en", "a b/c", None]))
parted.write_parquet("parts-polars", partition_by="lang")
parted.to_pandas().to_parquet("parts-pandas", partition_cols=["lang"])
for kind in ("csv", "parquet"):
    duckdb.sql(f"COPY parted TO 'parts-duckdb-{{kind}}' (FORMAT {{kind}}, PARTITION_BY lang)")

days = ["1969-12-26 23:59:58.5", "2026-12-29 07:08:09.012345678"]
periods = pd.DataFrame({{each: pd.to_datetime(days).to_period(each) for each in {FREQUENCIES}}})
periods.to_parquet("periods.parquet")
json.dump({{name: [str(cell) for cell in cells] for name, cells in periods.items()}}, open("periods.json", "w"))
"""
READ_BACK = """
for name, given in indexed.items():
    result = pd.read_parquet(f"{name}-result.parquet")
    pd.testing.assert_frame_equal(result.drop(columns=["output", "finish_reason", "error"]), given)
    assert result.attrs == given.attrs and set(result.output) == {"=1+1"}
assert list(pd.read_parquet("numbered-result.parquet"))[:4] == ["0", "1", "2", "output"]
assert pd.read_parquet("weeks-result.parquet").week.tolist() == ["1", "1", "2"]
chunks = pd.read_parquet("chunks-result.parquet")
assert chunks.id.tolist() == [1, 2, 3] and chunks["count"].tolist() == [1, 1.5, 1.5] and chunks.level.cat.ordered
for name in ("datasets.parquet", "datasets.saved"):
    result = datasets.Dataset.from_parquet(f"{name}-result.parquet")
    assert result.select_columns(list(features)).features == features and result[0]["image"].size == (4, 4)
print(pl.read_parquet("plain-result.parquet").width, len(duckdb.sql("FROM 'plain-result.parquet'").columns))
"""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    with_tools(folder, FRAMES + WRITE)
    return folder


@pytest.mark.parametrize("name", FILES)
def test_every_writers_text_reaches_the_prompt(written, name):
    seen = tried(written / name)
    assert seen.prompts == pq.read_table(io.BytesIO(seen.result("parquet")))["text"].to_pylist() == TEXTS


def test_rows_with_no_names_get_numbered_columns(written):
    assert tried(written / "pandas-values2.json", "{{ column_2 }}").prompts == TEXTS


def test_a_frame_with_an_index_of_text_needs_its_orient(written):
    with pytest.raises(BadInput, match="Set `orient`"):
        tried(written / "by-text.json", "{{ id }}")
    assert tried(written / "by-text.json", "{{ index }}", orient="columns").prompts == TEXTS
    assert len(tried(written / "by-text.json", "{{ id }}", orient="records").prompts) == 1


@pytest.mark.parametrize("name", ["polars.csv", "duckdb.csv", "pandas.csv", "pandas.xlsx"])
def test_a_lone_column_keeps_its_empty_rows(written, name):
    seen = tried(written / f"gaps-{name}")
    assert (seen.prompts, seen.detected["empty_rows_kept"]) == (["", "a", "", "", "b"], 3)


@pytest.mark.parametrize("name", ["polars", "pandas", "duckdb-csv", "duckdb-parquet"])
def test_a_partition_gives_its_column_back(written, name):
    rows = map(json.loads, tried(written / f"parts-{name}").result("jsonl").splitlines())
    assert {row["text"]: row["lang"] for row in rows} == dict(zip(TEXTS, ["en", "a b/c", None], strict=True))


def test_periods_and_intervals_read_as_pandas_prints_them(written):
    printed = json.loads((written / "periods.json").read_text())
    assert {name: tried(written / "periods.parquet", f"{{{{ {name} }}}}").prompts for name in FREQUENCIES} == printed
    seen = tried(written / "named.parquet", "{{ id }} {{ month }} {{ band }}")
    assert seen.prompts[0] == "1 2026-01 (0, 1]"
    assert b'"month":"2026-01"' in seen.result("jsonl")


@pytest.mark.parametrize("name", ["datasets.parquet", "datasets.saved"])
def test_class_labels_reach_the_prompt_by_name_and_an_image_does_not(written, name):
    seen = tried(written / name, "{{ label }} {{ tags }} {{ inner.a }}")
    assert seen.prompts == ['good ["bad","good"] good', "bad [] good", "missing_field"]
    assert seen.detected["class_labels"] == ["label", "tags", "inner"]
    for column in ("image", "image.bytes"):
        with pytest.raises(BadRequest, match=f"The column '{column}' holds bytes that are not text"):
            tried(written / name, f"{{{{ {column} }}}}")


def test_splits_are_told_apart_or_chosen(written):
    assert tried(written / "splits", "{{ split }}").prompts == ["train", "train", "train", "unsupervised"]
    assert tried(written / "splits", split="unsupervised").prompts == TEXTS[:1]
    with pytest.raises(BadInput, match="The splits are: train, unsupervised"):
        tried(written / "splits", split="dev")


def test_a_workbook_from_pandas_has_merged_levels_and_formulas_that_nothing_calculated(written):
    assert tried(written / "levels.xlsx", "{{ group }}{{ id }}").prompts == ["a1", "a2", "b3"]
    with pytest.raises(BadInput, match="The cell C2 is a formula with no saved value"):
        tried(written / "formulas.xlsx")
    assert tried(written / "formulas.xlsx", "{{ id }}").detected["formulas_without_value"] == 3


def test_a_header_of_several_rows_is_warned_of(written):
    assert "Line 2 looks like a second row of the header" in tried(written / "two-headers.csv").warnings[0]
    seen = tried(written / "two-headers.csv", skip_lines=[2, 3])
    assert (seen.prompts, seen.warnings, seen.detected["skipped_lines"]) == (TEXTS, [], 2)


def test_each_tool_gets_its_own_types_back_from_parquet(written):
    for name in ("plain", "named", "sliced", "shuffled", "levels", "months"):
        (written / f"{name}-result.parquet").write_bytes(tried(written / f"{name}.parquet").result("parquet"))
    for name in ("datasets.parquet", "datasets.saved", "chunks", "weeks"):
        (written / f"{name}-result.parquet").write_bytes(tried(written / name).result("parquet"))
    (written / "numbered-result.parquet").write_bytes(tried(written / "numbered.parquet", "{{ 1 }}").result("parquet"))
    assert with_tools(written, FRAMES + READ_BACK).split() == ["12", "12"]
