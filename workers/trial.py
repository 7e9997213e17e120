"""`python -m headrace.workers.trial MODEL` loads a model as a worker would, and prints a `TrialReport` for `doctor`."""

import json
import os
import sys
from typing import TypedDict

from headrace.storage.postgres.worker_rows import ModelInfo, ShortcutStatus, unloaded
from headrace.workers.inference.child_errors import as_engines_process, describe
from headrace.workers.lifetime import follow_parent, kill_children


class TrialReport(TypedDict):
    """`models` has the model and its adapters."""

    models: dict[str, ModelInfo]
    shortcuts: dict[str, ShortcutStatus]


def main(model: str) -> None:
    # These are imported late, because the engine's processes import this module too.
    import uvloop

    from headrace.base.settings import load_settings
    from headrace.workers.engines.shortcuts import Shortcuts
    from headrace.workers.inference.loading import load

    settings = load_settings()
    shortcuts = Shortcuts(settings.models[model].shortcuts, {})
    try:
        loaded = uvloop.new_event_loop().run_until_complete(load(model, settings, shortcuts))
        report = TrialReport(models=loaded.models, shortcuts=shortcuts.standings)
    except Exception as error:
        report = TrialReport(models={model: unloaded(model, describe(error))}, shortcuts={})
    kill_children()
    print("\n" + json.dumps(report), flush=True)
    os._exit(0)  # The engine's threads would hold up a normal exit.


if __name__ == "__main__":
    follow_parent()
    main(sys.argv[1])
elif __name__ == "__mp_main__":
    as_engines_process()
