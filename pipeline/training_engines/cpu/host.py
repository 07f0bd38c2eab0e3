"""The processor that we run on: the size of its vector registers, and compiling LLVM IR to its machine code."""

import ctypes
import hashlib
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import llvmlite
from llvmlite import binding as llvm

from pipeline.errors import PipelineError
from pipeline.files import write_atomically

log = logging.getLogger(__name__)

LONG_SOURCE = 2**19  # From this many characters of IR, compiling takes long enough to tell the user.
CHECKSUM_BYTES = hashlib.sha256().digest_size


def lanes_for(features: str) -> int:
    """Return how many float32 numbers fit in a vector register, given LLVM's list of features, as in "+avx,-sse4a"."""
    enabled = features.split(",")
    if "+avx512f" in enabled:
        return 16
    if "+avx" in enabled:
        return 8
    return 4


FEATURES = llvm.get_host_cpu_features().flatten()
# The floats in one vector. LLVM splits or joins vectors of any width, so the variable lets one host test the others'.
LANES = int(os.environ.get("PIPELINE_SIMD_LANES") or lanes_for(FEATURES))
# The number of vector registers. AVX-512 and ARM's NEON have 32, and older x86 processors have 16.
REGISTERS = 32 if LANES == 16 or "+sse2" not in FEATURES else 16


def _cache_path(identity: str) -> Path:
    key = f"{llvmlite.__version__} {llvm.get_host_cpu_name()} {FEATURES} {LANES} {identity}"
    # Unlike `Path.home`, `expanduser` does not fail for a user who has no home folder.
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(folder, "neural-bsdf", hashlib.sha256(key.encode()).hexdigest())


def _read_cached(path: Path) -> bytes | None:
    """Return the machine code in a cache file, or None if the file is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum = stored[:CHECKSUM_BYTES]
    machine_code = stored[CHECKSUM_BYTES:]
    return machine_code if hashlib.sha256(machine_code).digest() == checksum else None


def _write_cached(path: Path, machine_code: bytes) -> None:
    private_path = path.with_suffix(f".{os.getpid()}")  # Several runs may be compiling the same kernel.
    # With a read-only home, the next run just compiles again. Windows replaces no file that another run is reading.
    with suppress(PipelineError, OSError):
        write_atomically(private_path, hashlib.sha256(machine_code).digest() + machine_code)
        private_path.replace(path)


def _compile(source: str, machine: llvm.TargetMachine) -> bytes:
    if len(source) > LONG_SOURCE:
        log.info("Compiling the fused CPU kernel for this shape of network. It takes about a second, once.")
    module = llvm.parse_assembly(source)
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    module.verify()
    return machine.emit_object(module)


class NativeLibrary:
    """Functions that were compiled from LLVM IR, and are loaded in this process.

    The machine code is kept in the user's cache folder, so a source is compiled once for each processor.

    Args:
        identity: Any text that changes whenever the source does. It is the key in the cache.
        write: Returns the source. That takes a tenth of a second, so it is called only if the cache has no entry.
    """

    def __init__(self, identity: str, write: Callable[[], str]) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        target = llvm.Target.from_default_triple()
        machine = target.create_target_machine(llvm.get_host_cpu_name(), FEATURES, opt=2, jit=True)

        path = _cache_path(identity)
        machine_code = _read_cached(path)
        if not machine_code:
            machine_code = _compile(write(), machine)
            _write_cached(path, machine_code)

        self.loader = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self.loader.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
        self.loader.finalize_object()

    def function(self, name: str, arguments: int) -> Callable[..., None]:
        """Return the function `name`, which takes this many arguments, each an address or an integer.

        It runs without Python's global interpreter lock, and is valid for as long as this library lives.
        """
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)
        return signature(self.loader.get_function_address(name))
