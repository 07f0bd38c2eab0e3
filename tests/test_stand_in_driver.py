"""Dr.Jit's half of the CUDA path, on a driver that accepts every call and executes nothing.

It proves that sampling traces, launches once for each chunk with one source, never waits, and needs no OptiX. It proves
no value, no speed, and nothing about PyTorch's side or the order of the two streams.
"""

import subprocess
import sys

import pytest
from gpu_materials import MATERIALS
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

# Probing and baking need real values, so they run on the CPU. The material is then made again for the GPU.
EVERY_KIND = """
import ctypes, os, re, dataclasses, drjit as dr, mitsuba as mi
from gpu_materials import MATERIALS
from pipeline import config
from pipeline.backends.pytorch import NeuralBSDF
from pipeline.engines import base, choice
from pipeline.materials import single
from pipeline.references.surface import Surface
from pipeline.sampling.sources import source_of
from pipeline.sampling.stream import Stream
from pipeline.training.resources import kernel_history
from pipeline.training.settings import Request

dr.set_thread_count(1)
driver = ctypes.CDLL(os.environ["DRJIT_LIBCUDA_PATH"])
def waits(): return ctypes.c_int.in_dll(driver, "waits").value

for name in NAMES:
    make, settings = MATERIALS[name]
    mi.set_variant("llvm_ad_rgb")
    probed = single.load_material(make())
    source = source_of(probed, config.compose(settings))
    made = Request(config.compose(settings), list(settings)).resolve(source, "cuda_ad_rgb")
    encoding = source.encoding_for(made.model)
    net = NeuralBSDF.untrained(encoding, made.model.width, made.model.depth, 0, made.model.activation)
    why_slow = base.why_not_fused(base.State.start(net, made), made) or choice.triton_problem(made)

    mi.set_variant("cuda_ad_rgb")
    surface = probed.surface.replace(reference=single._open(make()).reference)
    source = source_of(dataclasses.replace(probed, surface=surface), made).for_encoding(encoding)
    stream = Stream(source, encoding, 1024, 8, seed=0)
    stream.launch(0)
    before = waits()
    stream.launch(1)
    has_waited = waits() > before
    with kernel_history():
        stream.launch(7), stream.launch(8)
        kernels = dr.kernel_history([dr.KernelType.JIT])
    sources = len({kernel["hash"] for kernel in kernels})
    has_float64 = any(re.search(r"^\\s+[a-z][.\\w]*\\.f64", kernel["ir"].read(), re.M) for kernel in kernels)
    print(f"{name}: {len(kernels)} launches, {sources=} {has_waited=} {has_float64=} {why_slow=}")
"""


@pytest.fixture
def on_stand_in(python, tmp_path):
    library = str(tmp_path / "libcuda.so")
    subprocess.run(["cc", "-shared", "-fPIC", "-w", "-o", library, ROOT / "tests/stand_in_cuda.c"], check=True)
    paths = {"DRJIT_LIBCUDA_PATH": library, "DRJIT_LIBOPTIX_PATH": library, "HOME": str(tmp_path)}
    return lambda script: python("-c", script, **paths)


def test_a_chunk_is_one_launch_of_one_source_with_no_wait(on_stand_in):
    assert on_stand_in(SAMPLING).count("launches=3 waits=0 sources=1 uses_optix=False") == 5


@pytest.mark.full
def test_every_kind_of_material_traces_in_float32_and_takes_the_fused_engine(on_stand_in):
    output = on_stand_in(f"NAMES = {list(MATERIALS)}" + EVERY_KIND)
    for name in MATERIALS:
        assert f"{name}: 2 launches, sources=1 has_waited=False has_float64=False why_slow=None" in output


def test_without_optix_rendering_falls_back_to_llvm(on_stand_in):
    output = on_stand_in(
        "from pipeline.runtime import *\nprint(choose_variant('auto', True), choose_render_variant('auto', True))"
    )
    assert "cuda_ad_rgb llvm_ad_rgb" in output
    assert "Rendering on the CPU, with LLVM: OptiX does not start" in output
