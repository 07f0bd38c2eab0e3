"""The host's vectors, and machine code for it from LLVM IR."""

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

LONG_SOURCE = 2**19  # characters of IR that take long enough to compile to be worth a word


def lanes_for(features: str) -> int:
    enabled = features.split(",")
    return 16 if "+avx512f" in enabled else 8 if "+avx" in enabled else 4


FEATURES = llvm.get_host_cpu_features().flatten()
# Floats in a register. LLVM splits or joins vectors of any width, so the variable lets one host test the others'.
LANES = int(os.environ.get("PIPELINE_SIMD_LANES") or lanes_for(FEATURES))
REGISTERS = 32 if LANES == 16 or "+sse2" not in FEATURES else 16  # AVX-512 and NEON have 32


class Library:
    """Compiled once for each source and processor, and kept in the user's cache folder."""

    def __init__(self, identity: str, write: Callable[[], str]) -> None:
        """`identity` stands for the source, which takes a tenth of a second to write."""
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        cpu = llvm.get_host_cpu_name()
        machine = llvm.Target.from_default_triple().create_target_machine(cpu, FEATURES, opt=2, jit=True)
        key = hashlib.sha256(f"{llvmlite.__version__} {cpu} {FEATURES} {LANES} {identity}".encode()).hexdigest()
        path, code = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "neural-bsdf", key), b""  # noqa: PTH111
        with suppress(OSError):
            stored = path.read_bytes()
            code = stored[32:] if hashlib.sha256(stored[32:]).digest() == stored[:32] else b""
        if not code:
            if len(source := write()) > LONG_SOURCE:
                log.info("Compiling the fused CPU kernel for this shape of network. It takes about a second, once.")
            module = llvm.parse_assembly(source)
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()
            code = machine.emit_object(module)
            with suppress(PipelineError):  # a read-only home only costs the time again
                write_atomically(path.with_suffix(f".{os.getpid()}"), hashlib.sha256(code).digest() + code)
                path.with_suffix(f".{os.getpid()}").replace(path)
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self.engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self.engine.finalize_object()

    def function(self, name: str, arguments: int) -> Callable[..., None]:
        """Its arguments are addresses and whole numbers. It runs without the GIL, for as long as this library lives."""
        return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(self.engine.get_function_address(name))
