"""The worker's process: `python -m headrace.workers.main MODEL...`, on whichever Python has vLLM."""

import os
import sys

from headrace.workers.inference.child_errors import as_engines_process
from headrace.workers.interpreter import calm_gc


def main(*models: str) -> None:
    calm_gc()
    # These are imported late, because the engine's processes import this module too.
    from headrace.base.errors import HeadraceError
    from headrace.base.logs import start_logging
    from headrace.base.settings import load_settings
    from headrace.workers.supervisor.supervisor import Supervisor

    start_logging("worker")
    try:
        settings = load_settings()
    except HeadraceError as error:
        sys.exit(error.message)
    os._exit(Supervisor(settings, models).run())


if __name__ == "__main__":
    main(*sys.argv[1:])
elif __name__ == "__mp_main__":
    # multiprocessing runs this in each process that the engine spawns.
    as_engines_process()
