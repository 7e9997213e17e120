from headrace.storage.postgres import fleet, restarts


def test_starts_are_joined_only_on_one_host_and_model_and_one_after_another(db):
    db.all("DELETE FROM workers")
    # Each began, and was last seen, so many seconds ago.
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
        fleet.report(db, name, 30, host=host, model=model, pid=1, state=state, error=error)
        db.all(moving, id=name, began=began, seen=seen)
    lives = restarts.lives(fleet.recent(db))
    db.all("DELETE FROM workers")
    replaced = {name: life.replaced_by for name, life in lives.items() if life.replaced_by}
    assert replaced == {"failed": "stopped", "stopped": "killed", "killed": "latest"}
    assert lives["killed"].last_error == "No memory."
    assert (lives["latest"].restarts, "when it is killed" in lives["latest"].last_error) == (3, True)
    assert lives["added"] == lives["sibling"] == (None, 0, None)
