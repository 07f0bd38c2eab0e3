"""Choosing a Mitsuba variant that runs on this machine, and Dr.Jit's threads."""

import functools
import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import drjit as dr
import mitsuba as mi

from pipeline.errors import PipelineError
from pipeline.forking import has_lost_cuda
from pipeline.system import how_to_get_llvm, is_windows

log = logging.getLogger(__name__)

VARIANTS = ("cuda_rgb", "cuda_ad_rgb", "llvm_rgb", "llvm_ad_rgb")


def device_of(variant: str) -> str:
    """Return the PyTorch device on which a Mitsuba variant's arrays live."""
    return "cuda" if variant.startswith("cuda") else "cpu"


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def oldest_llvm(drjit_version: str) -> int:
    """Return the oldest libLLVM that will do. Dr.Jit 1.5 emits `fmaximum`, on which 15 and 16 abort the process."""
    major, minor = (int(part) for part in drjit_version.split(".")[:2])
    return 17 if (major, minor) >= (1, 5) else 15


def llvm_problem() -> str | None:
    """Say why Dr.Jit cannot run on the CPU, or return None if it can."""
    needed = oldest_llvm(dr.__version__)
    remedy = f"Install libLLVM {needed} or newer: {how_to_get_llvm()}. `python make.py setup` does that for you."
    if not dr.has_backend(dr.JitBackend.LLVM):
        return f"Dr.Jit found no usable libLLVM, which it needs on the CPU. {remedy}"
    found = dr.detail.llvm_version()[0]
    if found < needed:
        older = " Or use Mitsuba 3.9.0, which runs on libLLVM 15." if needed > 15 else ""
        return f"libLLVM {found} is too old for Dr.Jit {dr.__version__}. {remedy}{older}"
    return None


def cuda_problem(torch_has_cuda: bool) -> str | None:
    """Say why training cannot use a GPU, or return None if it can."""
    drjit_has_cuda = bool(dr.has_backend(dr.JitBackend.CUDA))
    if drjit_has_cuda and torch_has_cuda:
        return None
    if drjit_has_cuda and is_windows():
        return (
            "Dr.Jit sees a GPU and PyTorch does not. On Windows, PyPI's PyTorch has no CUDA build: "
            "`python make.py setup` installs one that suits your driver."
        )
    if drjit_has_cuda:
        return "Dr.Jit sees a GPU and PyTorch does not. Install a CUDA build of PyTorch that suits your driver."
    if torch_has_cuda:
        return "PyTorch sees a GPU and Dr.Jit does not. It needs compute capability 7.5 and a recent NVIDIA driver."
    return "there is no usable GPU. Install an NVIDIA driver and a CUDA build of PyTorch, or use variant=auto."


def without_metal(variant: str) -> str:
    """Return the LLVM variant that stands in for one of Apple's GPUs, with a notice. Any other is returned as it is."""
    if not variant.startswith("metal_"):
        return variant
    on_the_cpu = variant.replace("metal_", "llvm_")
    log.warning(f"Using the CPU, with {on_the_cpu}: no engine here runs on Apple's GPUs, which {variant} is for.")
    return on_the_cpu


def choose_variant(requested: str, torch_has_cuda: bool) -> str:
    """Return the variant to run for the `variant` setting. `mi.variants()` also lists some that cannot run."""
    requested = without_metal(requested)
    if requested not in ("auto", *VARIANTS):
        raise PipelineError(
            f"variant={requested} is not supported: the network fits unpolarized RGB values, drawn by a "
            f"vectorised variant. Use one of: auto, {', '.join(VARIANTS)}."
        )
    if has_lost_cuda() and not requested.startswith("llvm"):
        raise PipelineError(
            "This process was forked from one that uses the GPU, and CUDA does not survive a fork. "
            'Start it with multiprocessing.get_context("spawn").'
        )
    no_cuda = cuda_problem(torch_has_cuda)
    backend = requested.split("_")[0]
    if requested == "auto":
        backend = "llvm" if no_cuda else "cuda"
        if no_cuda and (torch_has_cuda or dr.has_backend(dr.JitBackend.CUDA)):
            log.warning(f"Using the CPU: {no_cuda}")
    problem = no_cuda if backend == "cuda" else llvm_problem()
    if problem:
        raise PipelineError(f"variant={requested}: {problem}")

    # A variant with automatic differentiation gives the same values, and stands in where the plain one is not built.
    wanted = [requested] if "_ad_" in requested else [f"{backend}_rgb", f"{backend}_ad_rgb"]
    built = [name for name in wanted if name in mi.variants()]
    if not built:
        raise PipelineError(f"variant={requested}: this Mitsuba was built without it. It has {mi.variants()}.")
    if requested not in ("auto", built[0]):
        log.info(f"This Mitsuba has no {requested}: using {built[0]}, which gives the same values.")
    return built[0]


@functools.cache
def optix_problem(variant: str) -> str | None:
    """Say why OptiX does not start, or return None. A failure ends the process, so another process tries it."""
    scene = {"type": "scene", "shape": {"type": "cube"}}
    script = f"import mitsuba as mi; mi.set_variant({variant!r}); mi.load_dict({scene})"
    trial = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, errors="replace")
    if trial.returncode == 0:
        return None
    last_line = trial.stderr.strip().rpartition("\n")[2].lstrip("> ")
    return last_line or f"status {trial.returncode}"


def require_ray_tracing(what: str) -> None:
    """Refuse to load geometry in a variant whose OptiX does not start, since that would end the process."""
    variant = mi.variant()
    if problem := device_of(variant) == "cuda" and optix_problem(variant):
        raise PipelineError(f"{what} is ray-traced, and OptiX does not start ({problem}). Use variant=llvm_ad_rgb.")


def choose_render_variant(requested: str, torch_has_cuda: bool, any_colour: bool = False) -> str:
    """Return the variant to render in. Unlike training, that traces rays, which on a GPU takes OptiX.

    With `any_colour`, scalar, spectral, monochrome and polarized variants are allowed too.
    """
    requested = without_metal(requested)
    backend, _, colour = requested.replace("_ad_", "_").partition("_")
    if requested in mi.variants() and (backend == "scalar" or colour != "rgb") and any_colour:
        if backend == "scalar":
            return requested
        return choose_render_variant(f"{backend}_ad_rgb", torch_has_cuda).replace("rgb", colour)

    variant = choose_variant(requested, torch_has_cuda)
    problem = optix_problem(variant) if variant.startswith("cuda") else None
    if not problem:
        return variant
    log.warning(
        f"Rendering on the CPU, with LLVM: OptiX does not start ({problem}). "
        "In a container, add `graphics` to NVIDIA_DRIVER_CAPABILITIES."
    )
    return choose_variant("llvm_ad_rgb", torch_has_cuda)


@contextmanager
def using_variant(variant: str) -> Iterator[None]:
    before = mi.variant()
    mi.set_variant(variant)
    try:
        yield
    finally:
        if before:
            mi.set_variant(before)


@contextmanager
def drjit_threads(count: int) -> Iterator[None]:
    """Give Dr.Jit this many threads inside the block, counting the calling one."""

    def resize(size: int) -> None:
        if size != dr.thread_count():
            dr.sync_thread()
            dr.set_thread_count(size)

    before = dr.thread_count()
    resize(count)
    try:
        yield
    finally:
        resize(before)


@contextmanager
def exr_threads() -> Iterator[None]:
    """Give Dr.Jit at least two threads. With one, reading or writing an EXR hangs forever."""
    with drjit_threads(max(dr.thread_count(), 2)):
        yield
