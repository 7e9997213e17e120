"""What a release is asked to do, and the state in which it is left."""

from tests.released.kinds import KINDS
from tests.released.service import read
from tests.support.batches import jsonl
from tests.support.cluster import until

SCHEMA = {"type": "object", "properties": {"prompt": {"type": "string"}, "era": {"enum": ["then", "now"]}}}
MIXED = ["Café ☕", "REFUSE this", "a LONG one"]
HALF_DONE = ["first", "HOLD second", "third", "HOLD fourth"]
# For each of KINDS.
ONE_REFUSED = ["Café ☕", "REFUSE this"]
ONE_HELD = ["the first", "HOLD second"]
# A row costs 7 tokens. Those that are not held sort first.
BUDGET = 70
OVER_BUDGET = [f"done {n:02}" if n < 4 else f"z HOLD {n:02}" for n in range(40)]
PARTS = ["text\nfirst\n", "second\n"]
WEEK, MONTH = 7 * 86400, 30 * 86400


def _after(seconds):
    return {"anchor": "created_at", "seconds": seconds}


def end_first_jobs(recorder):
    """Those that the first release had."""
    extras = {"metadata": {"team": "cards"}, "priority": 2, "unknown": 1}
    batch = recorder.batch("batch", MIXED, "not json\n", skip_invalid_lines=True, **extras)
    recorder.batch("refused batch", MIXED, "not json\n")
    cut = {"truncate": {"column": "text", "max_chars": 10}, "read": {"separator": ";"}}
    table = recorder.table("table", MIXED, schema=SCHEMA, output={"format": "csv"}, **cut)
    recorder.table("samples", MIXED, params={"n": 2}, system="Be brief.", limit=2)
    rows = recorder.upload(jsonl({"text": prompt, "n": [1]} for prompt in MIXED).encode())
    recorder.table_of("vectors", rows, task="embed", output={"uri": "s3://headrace/lake/vectors/"})
    cancelled = recorder.table("cancelled", HALF_DONE)
    recorder.reach(cancelled, 2)
    recorder.post(f"/v1/jobs/{cancelled}/cancel")
    recorder.wait_for_all()
    recorder.create("batch's retry", f"/v1/jobs/{batch}/retry", {"params": {"max_tokens": 9}})
    recorder.create("table's retry", f"/v1/jobs/{table}/retry", {"truncate": {"column": "text", "max_chars": 3}})
    recorder.wait_for_all()


def end_every_kind(recorder):
    for kind, submit in KINDS.items():
        submit(recorder, f"ended {kind}", ONE_REFUSED)
    doubtful = KINDS["labels table"](recorder, "doubtful", ["sure", "DOUBT"])
    first = recorder.table("first step", ONE_REFUSED)
    recorder.table_of("chain", first)
    recorder.wait_for_all()
    recorder.create("cascade", f"/v1/jobs/{doubtful}/retry", {"model": "larger", "min_confidence": 0.75})
    recorder.table("reuse", [ONE_REFUSED[0], "added"], reuse=first)
    recorder.wait_for_all()


def choose_expiries(recorder):
    """A month is also what the release gives where its user chooses none."""
    recorder.upload(b"text\nkept\n", "kept.csv", "user_data")
    for name, seconds in {"week": WEEK, "month": MONTH}.items():
        recorder.upload(b"text\nbrief\n", f"{name}.csv", seconds=seconds)
        recorder.batch(f"batch kept a {name}", ONE_REFUSED, output_expires_after=_after(seconds))
    recorder.wait_for_all()


def spend_a_budget_unheard(recorder, receiver):
    """The receiver refuses the job's event, which stays pending."""
    receiver.status = 503
    endpoint = recorder.post(
        "/v1/webhook_endpoints", {"url": receiver.url, "name": "x", "event_types": ["job.expired"]}
    )
    recorder.table("spent", [f"row {n:02}" for n in range(len(OVER_BUDGET))], max_total_tokens=BUDGET)
    call = receiver.wait()[0]
    until(lambda: read(recorder.http, "/v1/webhook_deliveries")["data"][0]["last_error"])
    return {"endpoint": endpoint, "id": call.headers["webhook-id"], "body": call.body.decode()}


def begin_uploads(recorder):
    """Each has the first of its two parts."""
    described = {"filename": "parts.csv", "purpose": "batch", "bytes": len("".join(PARTS)), "mime_type": "text/csv"}
    begun = {}
    for expiry in ({}, {"expires_after": _after(WEEK)}):
        upload = recorder.post("/v1/uploads", described | expiry)["id"]
        begun[upload] = recorder.post(f"/v1/uploads/{upload}/parts", files={"data": PARTS[0].encode()})["id"]
    return begun


def leave_half_done(recorder):
    table = recorder.table("half-done table", HALF_DONE)
    wanted = {
        table: 2,
        recorder.batch("half-done batch", HALF_DONE): 2,
        recorder.batch("half-done batch kept a week", HALF_DONE, output_expires_after=_after(WEEK)): 2,
        recorder.table("cancelling", HALF_DONE): 2,
        **{submit(recorder, f"half-done {kind}", ONE_HELD): 1 for kind, submit in KINDS.items()},
    }
    for job_id, completed in wanted.items():
        recorder.reach(job_id, completed)
    # Last, since the worker claims nothing more while rows of this one wait.
    recorder.reach(recorder.table("half-done budget", OVER_BUDGET, max_total_tokens=BUDGET), 4)
    chain = recorder.table_of("waiting chain", table)
    until(lambda: recorder.job(chain)["waiting_code"] == "input_running")


def leave_unplanned(recorder):
    """No coordinator may be running."""
    recorder.batch("unplanned batch", HALF_DONE)
    recorder.table("unplanned table", HALF_DONE)
    for kind, submit in KINDS.items():
        submit(recorder, f"unplanned {kind}", ONE_HELD)
    recorder.table("unplanned reuse", ONE_REFUSED, reuse=recorder.requests["first step"]["id"])
    recorder.post(f"/v1/jobs/{recorder.requests['cancelling']['id']}/cancel")
