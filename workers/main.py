"""The worker's process: `python -m headrace.workers.main MODEL...`, on whichever Python has vLLM."""

import json
import os
import sys

from headrace.workers.inference.child_errors import as_engines_process
from headrace.workers.interpreter import calm_gc
from headrace.workers.lifetime import kill_children

# Carries what was learned from dead engines over to the next process image.
_DEATHS = "HEADRACE_SHORTCUT_DEATHS"


def main(model: str, *others: str) -> None:
    calm_gc()
    # Imported here, because the engine's processes import this module too.
    from headrace.base.errors import HeadraceError
    from headrace.base.logs import start_logging
    from headrace.base.settings import load_settings
    from headrace.storage.services import Services
    from headrace.storage.startup import wait_until_usable
    from headrace.workers.inference.session import Ending
    from headrace.workers.inference.worker import Worker
    from headrace.workers.supervisor.supervisor import Keeper

    start_logging("worker")
    environment = dict(os.environ)
    try:
        settings = load_settings()
        if others:
            os._exit(Keeper(settings, [model, *others]).run())
        # One connection here, and one for the heartbeat.
        services = Services.of(settings, connections=1)
        wait_until_usable(services)
    except HeadraceError as error:
        sys.exit(error.message)
    worker = Worker(services, model, json.loads(environment.get(_DEATHS, "{}")))
    ending = worker.run()
    kill_children()
    if ending is Ending.ENGINE_DIED:
        # A dead engine may leave threads and device memory behind, which only a new process image clears.
        environment[_DEATHS] = json.dumps(worker.session.shortcut_deaths)
        os.execve(sys.executable, sys.orig_argv, environment)
    # Celery's threads and the engine's would hold up a normal exit.
    os._exit(1 if ending is Ending.LOAD_FAILED else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
elif __name__ == "__mp_main__":
    # multiprocessing runs this in each process that the engine spawns.
    as_engines_process()
