"""Calling our own machine code from inside one of Dr.Jit's CPU kernels.

A CPU kernel works on a *packet* of 4, 8 or 16 rays at a time, one in each lane of its vectors. It has one way to leave
its own code: it hands the packet to a ray tracer, which is any C function with Embree's signature,

    void trace(int *valid, void *scene, void *context, float *ray)

So our functions take that signature, and a ray's fields carry their numbers. Dr.Jit offers this in its C++ interface
(`jit_llvm_ray_trace` in jit.h) and not in Python, so we reach it through ctypes. Its version is pinned.
"""

import ctypes
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import drjit as dr
import mitsuba as mi

# `ray` is a matrix, with a row for each field and a column for each lane. These are the rows that we use.
NUMBERS_IN = 11  # The first so many bring numbers.
TICKET_IN = 11  # This one brings an integer.
NUMBERS_OUT = (15, 16, 17)  # These take numbers back. The last can be read as an integer.

_FLOAT_FIELDS = 9  # Dr.Jit declares the later ones as integers.
_Index = ctypes.c_uint32  # of one of Dr.Jit's variables


class _Core(NamedTuple):
    """Functions of Dr.Jit's library."""

    ray_trace: "ctypes._NamedFuncPointer"
    data: "ctypes._NamedFuncPointer"
    pointer: "ctypes._NamedFuncPointer"
    release: "ctypes._NamedFuncPointer"
    vector_width: "ctypes._NamedFuncPointer"


def _library() -> Path | None:
    """Return Dr.Jit's library on Linux or macOS. That of Windows names its functions in another way."""
    return next(Path(dr.__file__).parent.glob("libdrjit-core.*"), None)


@functools.cache
def _core() -> _Core:
    library = ctypes.CDLL(str(_library()))
    core = _Core(
        ray_trace=library["_Z18jit_llvm_ray_tracejjiPKjPj"],
        data=library["_Z12jit_var_datajPPv"],
        pointer=library["_Z15jit_var_pointer10JitBackendPKvji"],
        release=library["_Z20jit_var_dec_ref_implj"],
        vector_width=library["_Z21jit_llvm_vector_widthv"],
    )
    core.pointer.argtypes = (ctypes.c_uint32, ctypes.c_void_p, _Index, ctypes.c_int)
    return core


def is_available() -> bool:
    """Tell whether kernels of the variant that is set can call our code."""
    is_cpu = dr.backend_v(mi.Float) == dr.JitBackend.LLVM
    return is_cpu and dr.type_v(mi.Float) == dr.VarType.Float32 and _library() is not None


def packet_size() -> int:
    """Return the number of lanes in a kernel's packet."""
    return _core().vector_width()


def call(
    function: int, memory: "mi.Float", numbers: Sequence["mi.Float"], ticket: "mi.UInt32", active: "mi.Bool"
) -> list["mi.Float"]:
    """Record a call of the function at this address, and return what it leaves in the rows NUMBERS_OUT.

    It gets `memory` as its scene, which lives until the kernel has run. It must write only to the lanes that are valid,
    since Dr.Jit calls it once for each material in the packet. What the other lanes return is arbitrary.
    """
    core = _core()
    fields = [*numbers, *[mi.Float(0)] * (NUMBERS_IN - len(numbers))]
    fields[_FLOAT_FIELDS:] = [dr.reinterpret_array(mi.UInt32, x) for x in fields[_FLOAT_FIELDS:]]
    arguments = [mi.Bool(False), active, *fields, ticket]  # The first would tell Embree that the rays are coherent.

    backend = dr.JitBackend.LLVM.value
    address = ctypes.c_void_p()
    evaluated = core.data(memory.index, ctypes.byref(address))
    pointers = [core.pointer(backend, function, 0, 0), core.pointer(backend, address, evaluated, 0)]
    hit = (_Index * 8)()
    core.ray_trace(*pointers, 0, (_Index * len(arguments))(*(x.index for x in arguments)), hit)

    u, v, primitive = dr.detail.update_indices([mi.Float(0), mi.Float(0), mi.UInt32(0)], hit[2:5])
    for index in (evaluated, *pointers, *hit):
        core.release(index)
    return [u, v, dr.reinterpret_array(mi.Float, primitive)]
