"""Dr.Jit's half of the CUDA path, on a driver that accepts every call and executes nothing.

It proves that sampling traces, launches once for each chunk with one source, never waits, and needs no OptiX. It proves
no value, no speed, and nothing about PyTorch's side or the order of the two streams.
"""

import subprocess
import sys

import pytest
from gpu_materials import MATERIALS, RAY_TRACED
from helpers import ROOT
from stored_models import KINDS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is a Linux library")

SAMPLING = """
import ctypes, os, dataclasses, drjit as dr, mitsuba as mi
from helpers import PRESETS, preset
from pipeline.readers.descriptions import dictionary
from pipeline.sampling.inputs import choose_encoding
from pipeline.references.surface import Surface
from pipeline.kinds.choice import kind_of
from pipeline.config import defaults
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
    stream = Stream(kind_of(material, defaults()).dataset, choose_encoding(material.traits), 1024, 8, seed=0)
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

# NVIDIA's assembler, which comes with Triton, tells whether a real driver would take a kernel.
ASSEMBLING = """
import re, subprocess, pathlib, triton

def has_float64(kernels):
    sources = {kernel["hash"]: kernel["ir"].read() for kernel in kernels}
    for source in sources.values():
        pathlib.Path("kernel.ptx").write_text(source)
        subprocess.run([triton.knobs.nvidia.ptxas.path, "-O0", "-arch=sm_90", "kernel.ptx"], check=True)
    return any(re.search(r"^ +[a-z][.a-z0-9]*[.]f64", source, re.M) for source in sources.values())
"""

# Probing and baking need real values, so they run on the CPU. The material is then made again for the GPU.
EVERY_KIND = """
import ctypes, os, dataclasses, torch, drjit as dr, mitsuba as mi
from gpu_materials import MATERIALS
from pipeline import config
from pipeline.frameworks.pytorch import NeuralBSDF
from pipeline.training_engines import base, choice
from pipeline.materials import single
from pipeline.kinds.choice import kind_of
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
    dataset = kind_of(probed, config.compose(settings)).dataset
    made = Request(config.settings_from(settings)).resolve(probed, "cuda_ad_rgb")
    encoding = dataset.encoding_for(made.model)
    net = NeuralBSDF.untrained(encoding, made.model.width, made.model.depth, 0, made.model.activation)
    state = base.State.start(net, made)
    why_slow = base.why_not_fused(state, made) or choice.triton_problem(made)

    mi.set_variant("cuda_ad_rgb")
    surface = probed.surface.replace(reference=single._open(make()).reference)
    dataset = kind_of(dataclasses.replace(probed, surface=surface), made, encoding.latents).dataset
    stream = Stream(dataset, encoding, 1024, 8, seed=0)
    stream.launch(0)
    before = waits()
    stream.launch(1)
    has_waited = waits() > before
    with kernel_history():
        stream.launch(7), stream.launch(8)
        kernels = dr.kernel_history([dr.KernelType.JIT])
        counts = f"{len(kernels)} launches of {len({kernel['hash'] for kernel in kernels})} source"
    print(f"{name}: {counts}, {has_waited=} float64={has_float64(kernels)} {why_slow=}")
"""

# This PyTorch may have no CUDA, so its tensors are on `meta`. They have no values, and any look at one is an error.
LEARNING = """
import ctypes, os, dataclasses, torch, drjit as dr, mitsuba as mi
from gpu_materials import maps
from pipeline import config
from pipeline.frameworks.pytorch import NeuralBSDF
from pipeline.kinds.choice import kind_of
from pipeline.materials import single
from pipeline.sampling import handoff
from pipeline.sampling.stream import Stream
from pipeline.training.learning import learner_for
from pipeline.training.resources import kernel_history
from pipeline.training.settings import Request
from pipeline.training_engines.cuda.replay import ReplayedEagerEngine
from pipeline.training_engines.state import State

dr.set_thread_count(1)
driver = ctypes.CDLL(os.environ["DRJIT_LIBCUDA_PATH"])
def counts(): return [ctypes.c_int.in_dll(driver, name).value for name in ("waits", "downloads")]
def since(before): return "waits={} downloads={}".format(*(now - then for now, then in zip(counts(), before)))

def on_meta(buffer, shape):
    buffer.__dlpack__()  # Dr.Jit's half of the hand-off
    return torch.empty(shape, device="meta", dtype=torch.float32 if dr.is_float_v(buffer) else torch.int32)
handoff.to_torch = on_meta
handoff.device = lambda: torch.device("meta")

mi.set_variant("llvm_ad_rgb")
probed = single.load_material(maps())
settings = {"texture.latents": "learned", "batch_size": 256, "sampling.steps_per_launch": 2}
made = Request(config.settings_from(settings)).resolve(probed, "cuda_ad_rgb")
encoding = kind_of(probed, made).dataset.encoding_for(made.model)

mi.set_variant("cuda_ad_rgb")
surface = probed.surface.replace(reference=single._open(maps()).reference)
kind = kind_of(dataclasses.replace(probed, surface=surface), made, encoding.latents)
learner = learner_for(made, kind.domain, encoding.latents, None, None)
encoding = dataclasses.replace(encoding, latents=learner.learned.latents)
stream = Stream(kind.dataset, encoding, made.batch_size, 2, seed=0, learned=learner.learned)
learner.follow(stream)
state = State.start(NeuralBSDF.untrained(encoding, 8, 2, 0).to("meta"), made)
state.learns_inputs = True
engine = ReplayedEagerEngine(state, made)

def launch(chunk):
    engine.advance(stream.hand_off(stream.launch(chunk)), learner.room_for(state.step, slice(0, 2)))
    learner.update(state)

with kernel_history():
    launch(0)
    print(f"float64={has_float64(dr.kernel_history([dr.KernelType.JIT]))}")
before = counts()
launch(1), launch(2)
print(f"two launches: {since(before)} updates={learner.optimizer.steps.item():g}")
before = counts()
learner.buffer.numpy()
print(f"a look at the gradient: {since(before)}")
"""

EVERY_MODEL = """
import drjit as dr, mitsuba as mi, pipeline
from stored_models import KINDS, stored
from pipeline.training.resources import kernel_history

mi.set_variant("cuda_ad_rgb")
pipeline.register()
for kind in NAMES:
    bsdf = mi.load_dict({"type": "neural", "filename": str(stored(kind)), **KINDS[kind][2]})
    si = dr.zeros(mi.SurfaceInteraction3f)
    si.wi, si.uv = dr.opaque(mi.Vector3f, 0.5), dr.opaque(mi.Point2f, 0.5)
    with kernel_history():
        dr.eval(bsdf.sample(mi.BSDFContext(), si, si.uv.x, si.uv))
        kernels = dr.kernel_history([dr.KernelType.JIT])
    print(f"{kind}: traced={bool(kernels)} float64={has_float64(kernels)}")
"""

WITHOUT_OPTIX = """
import torch, mitsuba as mi, pipeline
from gpu_materials import patch
from pipeline import config
from pipeline.materials.single import load_material
from pipeline.runtime import choose_render_variant, choose_variant
from pipeline.training.job import training_variant

torch.cuda.is_available = lambda: True
print(choose_variant("auto", True), choose_render_variant("auto", True), training_variant(config.defaults(), patch()))
mi.set_variant("cuda_ad_rgb")
try:
    load_material(patch())
except pipeline.PipelineError as error:
    print(error)
"""


@pytest.fixture
def on_stand_in(python, tmp_path):
    library = str(tmp_path / "libcuda.so")
    subprocess.run(["cc", "-shared", "-fPIC", "-w", "-o", library, ROOT / "tests/stand_in_cuda.c"], check=True)
    paths = {"DRJIT_LIBCUDA_PATH": library, "DRJIT_LIBOPTIX_PATH": library, "HOME": str(tmp_path)}
    return lambda script: python("-c", script, **paths)


def test_a_chunk_is_one_launch_of_one_source_with_no_wait(on_stand_in):
    assert on_stand_in(SAMPLING).count("launches=3 waits=0 sources=1 uses_optix=False") == 5


@pytest.mark.slow
def test_a_launch_with_learned_latents_copies_nothing_to_the_host(on_stand_in):
    output = on_stand_in(ASSEMBLING + LEARNING)
    assert "two launches: waits=0 downloads=0 updates=3" in output
    assert "a look at the gradient: waits=1 downloads=1" in output  # So the driver would have noticed.
    assert "float64=False" in output


@pytest.mark.full
def test_every_kind_of_material_traces_in_float32_and_takes_the_fused_engine(on_stand_in):
    names = [name for name in MATERIALS if name not in RAY_TRACED]
    output = on_stand_in(f"NAMES = {names}" + ASSEMBLING + EVERY_KIND)
    for name in names:
        assert f"{name}: 2 launches of 1 source, has_waited=False float64=False why_slow=None" in output


@pytest.mark.full
def test_every_kind_of_model_traces_in_float32_in_the_plugin(on_stand_in):
    names = [kind for kind in KINDS if kind != "2-family"]  # That one reads its parameters back, to check them.
    assert on_stand_in(f"NAMES = {names}" + ASSEMBLING + EVERY_MODEL).count("traced=True float64=False") == len(names)


def test_without_optix_rendering_and_patches_fall_back_to_llvm(on_stand_in):
    output = on_stand_in(WITHOUT_OPTIX)
    assert "cuda_ad_rgb llvm_ad_rgb llvm_ad_rgb" in output
    assert "Rendering on the CPU, with LLVM: OptiX does not start" in output
    assert "Using the CPU: this material is ray-traced" in output
    assert "ball.xml is ray-traced, and OptiX does not start" in output
