import csv
import io
import json

from headrace.formats.tables import writing
from headrace.jobs import endpoints
from headrace.jobs.batches.writing import as_table
from headrace.jobs.outcomes.provenance import Provenance
from headrace.jobs.records import Origin, Reply, Result


def test_an_export_takes_few_long_rows_at_a_time():
    texts = [f"{n} {'x' * 100_000}" for n in range(40)]
    replies = [json.dumps({"choices": [{"message": {"content": text}}]}).encode() for text in texts]
    results = (Result(n, b'"%d"' % n, Reply(200, reply)) for n, reply in enumerate(replies))
    provenance = Provenance(Origin("job", "model", None), [])
    pieces = list(writing.write(as_table(endpoints.BY_TASK["generate"], provenance, results), "csv"))
    assert max(map(len, pieces)) < 1_200_000
    assert [row["output"] for row in csv.DictReader(io.StringIO(b"".join(pieces).decode()))] == texts
