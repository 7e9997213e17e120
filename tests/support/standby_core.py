"""The `headrace` command, but a worker of one model forks vLLM's core, as a worker of several does.

A spawned core would import torch and vLLM again. The tests of the wheel and of an adapter have such a core.
"""

from headrace.cli.main import main
from headrace.workers.engines.vllm.engine import VllmEngine
from headrace.workers.inference.child_errors import as_engines_process
from headrace.workers.supervisor.turn import Turn

_run = Turn.run


def run_with_standby(turn):
    VllmEngine.get_ready(as_engines_process)
    _run(turn)


if __name__ == "__main__":
    VllmEngine.warm_up()
    Turn.run = run_with_standby
    main()
