"""Dr.Jit's half of the CUDA path, on a driver that accepts every call and executes nothing.

It proves that sampling traces, launches once for each chunk with one source, never waits, and needs no OptiX. It proves
no value, no speed, and nothing about PyTorch's side or the order of the two streams.
"""

import subprocess
import sys

import pytest
from helpers import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is a Linux library")

SAMPLING = """
import ctypes, os, dataclasses, drjit as dr, mitsuba as mi
from helpers import PRESETS, preset
from pipeline.readers import dictionary
from pipeline.fitting.inputs import choose_encoding
from pipeline.references.surface import Surface
from pipeline.sampling.stream import Stream
from pipeline.training.resources import kernel_history

dr.set_thread_count(1)  # as in the training loop
driver = ctypes.CDLL(os.environ["DRJIT_LIBCUDA_PATH"])
def counts(): return [ctypes.c_int.in_dll(driver, name).value for name in ("launches", "waits")]

for name in ("diffuse", "gold", "brushed", "principled", "glass"):
    mi.set_variant("llvm_ad_rgb")  # the probe needs real values
    probed = preset(name)
    mi.set_variant("cuda_ad_rgb")
    material = dataclasses.replace(probed, surface=Surface(dictionary.instantiate(probed.source)))
    stream = Stream(material, choose_encoding(material.traits), 1024, 8, seed=0)
    stream.launch(0)
    before = counts()
    for chunk in range(3):
        stream.launch(chunk)
    launches, waits = (now - then for now, then in zip(counts(), before))
    with kernel_history():
        stream.launch(7), stream.launch(8)
        kernels = dr.kernel_history([dr.KernelType.JIT])
    uses_optix = any(kernel["uses_optix"] for kernel in kernels)
    print(f"{name}: {launches=} {waits=} sources={len({kernel['hash'] for kernel in kernels})} {uses_optix=}")
"""


@pytest.fixture
def on_stand_in(python, tmp_path):
    library = str(tmp_path / "libcuda.so")
    subprocess.run(["cc", "-shared", "-fPIC", "-w", "-o", library, ROOT / "tests/stand_in_cuda.c"], check=True)
    paths = {"DRJIT_LIBCUDA_PATH": library, "DRJIT_LIBOPTIX_PATH": library, "HOME": str(tmp_path)}
    return lambda script: python("-c", script, **paths)


def test_a_chunk_is_one_launch_of_one_source_with_no_wait(on_stand_in):
    assert on_stand_in(SAMPLING).count("launches=3 waits=0 sources=1 uses_optix=False") == 5


def test_without_optix_rendering_falls_back_to_llvm(on_stand_in):
    output = on_stand_in(
        "from pipeline.runtime import *\nprint(choose_variant('auto', True), choose_render_variant('auto', True))"
    )
    assert "cuda_ad_rgb llvm_ad_rgb" in output
    assert "Rendering on the CPU, with LLVM: OptiX does not start" in output
