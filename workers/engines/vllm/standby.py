"""A standby process for vLLM's core, forked ahead of time with its imports done.

vLLM would spawn a core, which imports everything again. It cannot fork one, since by then the worker has threads.
"""

import ctypes
import multiprocessing
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.context import ForkProcess
from typing import Self

from headrace.workers.engines.vllm import compat
from headrace.workers.gpus import needs_cuda_compatibility

# torch reads this variable once, on import, so a fork cannot be given another value.
_DYNAMO = "TORCHDYNAMO_DISABLE"

_waiting: list["_Standby"] = []


def import_core() -> None:
    # A GPU's modules are left to the core, as vLLM leaves them when it forks: importing one may open the device.
    worker_modules = compat.CPU_WORKER_MODULES if compat.current_platform.is_cpu() else []
    for module in compat.CORE_MODULES + worker_modules:
        import_module(module)


def fork(in_child: Callable[[], None]) -> None:
    # vLLM puts CUDA's compatibility libraries on LD_LIBRARY_PATH, which only a program that starts afresh reads.
    if not (needs_cuda_compatibility() or _has_opened_cuda() or compat.xpu_is_initialized()):
        _waiting.append(_Standby(in_child))


def _has_opened_cuda() -> bool:
    """A fork could not use CUDA then. A library may have opened the driver without torch's knowing."""
    with suppress(OSError, AttributeError):
        # This call succeeds only after cuInit, and does not make that call itself.
        if ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD).cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0:
            return True
    return bool(compat.cuda_is_initialized())


def used_as_core(config: compat.VllmConfig) -> AbstractContextManager[object]:
    """Inside this block, vLLM takes the standby process as its core, if there is one that suits."""
    if _waiting:
        standby = _waiting.pop()
        if standby.suits(config):
            return compat.core_process_from(standby.assign)
        standby.kill()
    return nullcontext()


class _Standby(ForkProcess):
    def __init__(self, in_child: Callable[[], None]) -> None:
        receiver, self._sender = multiprocessing.Pipe(duplex=False)
        super().__init__(target=_wait_for_work, args=[in_child, receiver])
        self._dynamo = os.environ.get(_DYNAMO)
        super().start()
        receiver.close()

    def suits(self, config: compat.VllmConfig) -> bool:
        parallel, media = config.parallel_config, config.model_config.multimodal_config
        # These settings need more processes, or something that only a new process can inherit.
        is_plain = parallel.data_parallel_size == 1 and not parallel.numa_bind
        shares_tensors = media and media.mm_tensor_ipc == "torch_shm"
        return is_plain and not shares_tensors and self._dynamo == os.environ.get(_DYNAMO) and self.is_alive()

    def assign(self, target: Callable[..., None], name: str, kwargs: dict[str, object]) -> Self:
        self.name, self._work = name, (target, kwargs)
        return self

    def start(self) -> None:
        # vLLM sets environment variables around this call, for the new process to inherit.
        self._sender.send((self.name, dict(os.environ), *self._work))


def _wait_for_work(in_child: Callable[[], None], receiver: Connection) -> None:
    in_child()
    multiprocessing.current_process().name, environment, target, kwargs = receiver.recv()
    os.environ.clear()
    os.environ.update(environment)
    if threads := environment.get("OMP_NUM_THREADS"):
        import_module("torch").set_num_threads(int(threads))
    target(**kwargs)
