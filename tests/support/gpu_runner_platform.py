"""A vLLM platform that runs the GPU's model runner and scheduler on a CPU. It is copied beside that vLLM."""

import dataclasses
import functools

from vllm.platforms.cpu import CpuPlatform


class GpuRunnerOnCpu(CpuPlatform):
    @classmethod
    def check_and_update_config(cls, vllm_config):
        # A CPU's platform turns this off, and a GPU's leaves it on.
        scheduler = vllm_config.scheduler_config
        asked = scheduler.async_scheduling
        super().check_and_update_config(vllm_config)
        scheduler.async_scheduling = asked

    @classmethod
    def register_triton_kernel_overrides(cls):
        """In place of kernels that need triton-cpu, Triton's interpreter runs the GPU's own."""
        import triton.language as tl
        from triton.runtime.interpreter import InterpreterBuilder
        from vllm.v1.sample.ops import topk_topp_sampler

        # This one kernel is beyond the interpreter, so its PyTorch twin runs.
        topk_topp_sampler.HAS_TRITON = False
        untyped = InterpreterBuilder.binary_op

        def typed(self, left, right, operation):
            # The interpreter types a comparison like its operands, which no mask may be.
            handle = untyped(self, left, right, operation)
            return dataclasses.replace(handle, dtype=tl.int1) if handle.data.dtype == bool else handle

        InterpreterBuilder.binary_op = typed
        _spare_the_interpreter()


def _spare_the_interpreter():
    """Half of its time goes on work that changes no result."""
    from triton.runtime import interpreter

    # It patches Triton's language at every call within a kernel, and undoes that for a compiler that never runs here.
    interpreter._patch_lang = functools.cache(interpreter._patch_lang)
    interpreter._LangPatchScope.restore = lambda _: None
    # It computes each overflow check, and reads one only when debugging.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)


def register():
    return f"{__name__}.{GpuRunnerOnCpu.__name__}"
