"""The processor that we run on: the size of its vector registers, and compiling LLVM IR to its machine code."""

import ctypes
import logging
import os
from collections.abc import Callable

import llvmlite
from llvmlite import binding as llvm

from pipeline.cache import cached

log = logging.getLogger(__name__)

LONG_SOURCE = 2**19  # From this many characters of IR, compiling takes long enough to tell the user.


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
# All that machine code depends on, beside its source.
PROCESSOR = f"{llvmlite.__version__} {llvm.get_host_cpu_name()} {FEATURES} {LANES}"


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

        machine_code = cached(lambda: _compile(write(), machine), PROCESSOR, identity)

        self.loader = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self.loader.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
        self.loader.finalize_object()

    def address(self, name: str) -> int:
        """Return where the function `name` lies, for as long as this library lives."""
        return self.loader.get_function_address(name)

    def function(self, name: str, arguments: int) -> Callable[..., None]:
        """Return the function `name`, which takes this many arguments, each an address or an integer.

        It runs without Python's global interpreter lock, and is valid for as long as this library lives.
        """
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)
        return signature(self.address(name))
