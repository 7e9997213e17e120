"""A process for vLLM's core, forked ahead of time with its imports warm.

vLLM would spawn one, which imports everything again. It cannot fork one itself, since by then the worker has threads.
"""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.context import ForkProcess
from types import SimpleNamespace
from typing import Any
from unittest import mock

from vllm.platforms import current_platform
from vllm.utils.platform_utils import cuda_is_initialized, xpu_is_initialized
from vllm.v1.engine import utils

_CORES_MODULES = ["vllm.v1.engine.core", "vllm.v1.executor.uniproc_executor"]
# A GPU's modules are left to the core, as vLLM leaves them when it forks: importing one may open the device.
_CPUS_MODULES = ["vllm.v1.worker.cpu_worker", "vllm.v1.worker.cpu_model_runner"]
# torch reads it as it is imported.
_READ_ONCE = "TORCHDYNAMO_DISABLE"

_spares: list["_Spare"] = []


def import_core() -> None:
    for module in _CORES_MODULES + _CPUS_MODULES * current_platform.is_cpu():
        import_module(module)


def fork(in_child: Callable[[], None]) -> None:
    if not (cuda_is_initialized() or xpu_is_initialized()):
        _spares.append(_Spare(in_child))


@contextmanager
def lent(config: Any) -> Iterator[None]:
    """Meanwhile, the core that vLLM starts is the spare, if there is one and it suits."""
    spare = _spares.pop() if _spares else None
    if spare and spare.suits(config):
        with mock.patch.object(utils, "get_mp_context", lambda: SimpleNamespace(Process=spare.assign)):
            yield
    else:
        if spare:
            spare.kill()
        yield


class _Spare(ForkProcess):
    def __init__(self, in_child: Callable[[], None]) -> None:
        orders, self._orders = multiprocessing.Pipe(duplex=False)
        super().__init__(target=_wait_for_orders, args=[in_child, orders])
        self._read_once = os.environ.get(_READ_ONCE)
        super().start()
        orders.close()

    def suits(self, config: Any) -> bool:
        parallel, media = config.parallel_config, config.model_config.multimodal_config
        # Each of these needs more processes, or something that only a new process can inherit.
        is_plain = parallel.data_parallel_size == 1 and not parallel.numa_bind
        shares_tensors = media and media.mm_tensor_ipc == "torch_shm"
        return is_plain and not shares_tensors and self._read_once == os.environ.get(_READ_ONCE) and self.is_alive()

    def assign(self, target: Callable[..., None], name: str, kwargs: dict[str, Any]) -> "_Spare":
        self.name, self._work = name, (target, kwargs)
        return self

    def start(self) -> None:
        # vLLM sets variables around this call, for the new process to inherit.
        self._orders.send((self.name, dict(os.environ), *self._work))


def _wait_for_orders(in_child: Callable[[], None], orders: Connection) -> None:
    in_child()
    multiprocessing.current_process().name, environment, target, kwargs = orders.recv()
    os.environ.clear()
    os.environ.update(environment)
    if threads := environment.get("OMP_NUM_THREADS"):
        import_module("torch").set_num_threads(int(threads))
    target(**kwargs)
