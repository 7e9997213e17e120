from headrace.storage.postgres import fleet, restarts
from headrace.storage.postgres.worker_rows import WorkerReport


def test_starts_are_joined_only_on_one_host_and_model_and_one_after_another(db):
    db.all("DELETE FROM workers")
    # The two numbers are how many seconds ago each start began, and was last seen.
    starts = {
        "sibling": ("a", "smol", "ready", None, 100, 1),
        "failed": ("a", "smol", "failed", "No memory.", 99, 90),
        "stopped": ("a", "smol", "stopped", None, 80, 70),
        "killed": ("a", "smol", "loading", None, 30, 20),
        "elsewhere": ("b", "smol", "ready", None, 18, 1),
        "other model": ("a", "large", "ready", None, 17, 1),
        "latest": ("a", "smol", "loading", None, 15, 1),
        "added": ("a", "smol", "loading", None, 0, 0),
    }
    moving = """UPDATE workers
        SET created_at = now() - make_interval(secs => :began), seen_at = now() - make_interval(secs => :seen)
        WHERE id = :id"""
    for name, (host, model, state, error, began, seen) in starts.items():
        fleet.report(db, WorkerReport(id=name, host=host, pid=1, model=model, state=state, error=error), 30)
        db.all(moving, id=name, began=began, seen=seen)
    found = restarts.by_worker(fleet.recent(db))
    db.all("DELETE FROM workers")
    replaced = {name: start.replaced_by for name, start in found.items() if start.replaced_by}
    assert replaced == {"failed": "stopped", "stopped": "killed", "killed": "latest"}
    assert found["killed"].last_error == "No memory."
    assert (found["latest"].restarts, "when it is killed" in found["latest"].last_error) == (3, True)
    assert found["added"] == found["sibling"] == (None, 0, None)
