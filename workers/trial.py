"""`python -m headrace.workers.trial MODEL` loads a model as a worker would, and prints how its probes went."""

import json
import os
import sys
from typing import Any

from headrace.workers.inference.child_errors import as_engines_process, describe
from headrace.workers.lifetime import follow_parent, kill_children


def main(model: str) -> None:
    # Imported here, because the engine's processes import this module too.
    import uvloop

    from headrace.base.settings import load_settings
    from headrace.workers.engines.shortcuts import Shortcuts
    from headrace.workers.inference.loading import load

    settings = load_settings()
    shortcuts = Shortcuts(settings.models[model].shortcuts, {})
    try:
        loaded = uvloop.new_event_loop().run_until_complete(load(model, settings, shortcuts))
        reports = {name: _report(seat["pin"], seat["error"]) for name, seat in loaded.seats.items()}
        report = reports.pop(model) | {"shortcuts": shortcuts.standings, "adapters": reports}
    except Exception as error:
        report = {"error": describe(error)}
    kill_children()
    print("\n" + json.dumps(report), flush=True)
    os._exit(0)  # The engine's threads would hold up a normal exit.


def _report(pin: str | None, error: str | None) -> dict[str, Any]:
    return {"revision": json.loads(pin).get("revision")} if pin else {"error": error}


if __name__ == "__main__":
    follow_parent()
    main(sys.argv[1])
elif __name__ == "__mp_main__":
    as_engines_process()
