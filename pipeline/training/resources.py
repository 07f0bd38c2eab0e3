"""The process-wide settings that a run needs. All are put back afterwards, since sweeps reuse a process."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import drjit as dr
import torch
from threadpoolctl import threadpool_limits

from pipeline.config import thread_count
from pipeline.errors import PipelineError
from pipeline.forking import pytorch_threads
from pipeline.runtime import device_of, drjit_threads, using_variant


def _keep_freed_memory() -> None:
    """glibc gives a step's activations back to the system and faults them in again, a third of an eager step.

    It stops doing so for blocks up to the largest that it has seen freed, which may be at most 32 MiB.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Set the number of threads of Dr.Jit and PyTorch alike. None leaves them as they are."""
    with ExitStack() as stack:
        if count:
            stack.enter_context(drjit_threads(count))
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(pytorch_threads(count))
        yield


@contextmanager
def thread_limit(threads: int | str) -> Iterator[None]:
    """Apply the `threads` setting of a command that does not train."""
    count = thread_count(threads)
    with using_threads(count), threadpool_limits(count, "blas"):
        yield


@contextmanager
def resources(variant: str, threads: int, precision: str) -> Iterator[None]:
    """Set up Mitsuba and PyTorch for a run, and turn a lack of memory into an error that names the remedy."""
    _keep_freed_memory()
    with ExitStack() as stack:
        stack.enter_context(using_variant(variant))
        stack.enter_context(using_threads(threads))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.random.fork_rng([0] if device_of(variant) == "cuda" else []))
        if device_of(variant) == "cuda":
            # Dr.Jit uses device 0, and only the default stream is ordered against its own.
            stack.enter_context(torch.cuda.device(0))
            stack.enter_context(torch.cuda.stream(torch.cuda.default_stream()))
            matmul = torch.backends.cuda.matmul
            # PyTorch has two names for this. The old one sets both, and only the new one can always be read.
            stack.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
            stack.callback(setattr, matmul, "allow_tf32", matmul.fp32_precision == "tf32")
            matmul.allow_tf32 = precision == "tf32"
        try:
            yield
        except (RuntimeError, MemoryError) as error:
            says_so = "out of memory" in str(error) or "allocate memory" in str(error)
            if isinstance(error, RuntimeError) and not says_so:
                raise
            raise PipelineError(
                f"The {'GPU' if device_of(variant) == 'cuda' else 'machine'} ran out of memory. "
                "Lower sampling.steps_per_launch, batch_size or model.width."
            ) from None


@contextmanager
def kernel_history() -> Iterator[None]:
    with dr.scoped_set_flag(dr.JitFlag.KernelHistory, True):
        try:
            yield
        finally:
            dr.kernel_history_clear()
