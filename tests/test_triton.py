"""The real Triton kernels without a GPU: run by Triton's interpreter, and compiled for real architectures."""

import itertools
import sys

import pytest
from conformance import SOAP_CASE, check_engine, setup
from helpers import in_full

from pipeline.engines import choice
from pipeline.engines.cuda.compiled import GraphEngine

pytestmark = [
    pytest.mark.triton,
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="Triton is published for Linux only"),
]

SHARED_MEMORY = {80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024, 120: 99 * 1024}  # sm_89 is as sm_86
PRELUDE = """
from conformance import *
from pipeline import PipelineError
from pipeline.engines import choice
from pipeline.engines.cuda import fused, kernels
from pipeline.engines.cuda.fused import FusedCudaEngine
"""
# The interpreter's time grows with a launch's programs, and the reduction has one for each block of weights.
LARGE_BLOCKS = "fused.REDUCTION_BLOCK = 1024\n"


@pytest.fixture
def interpreted(python):
    """Triton reads TRITON_INTERPRET when it is imported, so this needs a process of its own."""
    return lambda script: python("-c", PRELUDE + script, TRITON_INTERPRET="1")


# The five seeds have each loss, both outputs and both activations.
@pytest.mark.parametrize(
    ("seeds", "blocks"), [([1, 2, 4, 5, 8], LARGE_BLOCKS), in_full(list(range(10)), "")], ids=["five", "ten"]
)
def test_random_shapes_losses_and_outputs_conform(interpreted, seeds, blocks):
    script = f"print([check_engine(FusedCudaEngine, **random_case(seed, 40, 70), steps=2).name for seed in {seeds}])"
    assert interpreted(blocks + script).count("fused") == len(seeds)


@pytest.mark.parametrize("blocks", [LARGE_BLOCKS, in_full("")], ids=["large blocks", "as on a GPU"])
def test_soap_several_tiles_for_each_program_and_the_widest_layers_conform(interpreted, blocks):
    script = """
import time
T=lambda:print(time.process_time(),file=open("/tmp/quick/tt","a"))
T()
FusedCudaEngine.descend = None  # so that no part of SOAP's step is left to PyTorch
narrow = check_engine(FusedCudaEngine, tolerance=4, batch_size=32, model={"width": 8, "depth": 2}, **SOAP_CASE)
del FusedCudaEngine.descend
T()
wide = check_engine(FusedCudaEngine, tolerance=4, batch_size=32, model={"width": 64, "depth": 1}, **SOAP_CASE)
print("launches:", len(narrow.launches), len(wide.launches))
T()

check_engine(FusedCudaEngine, steps=2, batch_size=33 * 32 + 1, model={"width": 4, "depth": 1})
T()
check_engine(FusedCudaEngine, steps=2, batch_size=20, model={"width": 128, "depth": 1})
T()
fused.MAX_PROGRAMS = 2
tiled = check_engine(FusedCudaEngine, steps=2, batch_size=150, model={"width": 8, "depth": 2})
print("tiles:", tiled.launches[0].constants["TILES_PER_PROGRAM"])
T()
"""
    assert "launches: 4 2\ntiles: 3" in interpreted(blocks + script)


@pytest.mark.full
def test_a_step_of_the_default_network_is_four_launches_and_no_pytorch(interpreted):
    script = """
FusedCudaEngine.descend = None
engine = check_engine(FusedCudaEngine, tolerance=4, inputs=11, batch_size=256, **SOAP_CASE)
print("launches:", len(engine.launches), engine.state.net.sizes)
"""
    assert "launches: 4 (11, 32, 32, 32, 3)" in interpreted(script)


def test_the_self_check_passes_a_right_kernel_and_stops_a_wrong_one(interpreted):
    script = """
made, state, batches = setup(batch_size=40, model={"width": 8, "depth": 1})
print("passed:", choice.checked_triton(state, made, batches).name)
kernels.EXP_SHIFT = kernels.tl.constexpr(-1.0)
try:
    choice.checked_triton(state, made, batches)
except PipelineError as error:
    print(error)
"""
    output = interpreted(script)
    assert "passed: fused" in output
    assert "engine=fused cannot run: in its self-check, the loss differs" in output


def test_tf32_rounds_before_tensor_cores_truncate_and_the_self_check_knows(interpreted):
    script = """
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle
dot = InterpreterBuilder.create_dot
def truncated(x): return TensorHandle((x.data.view(np.int32) & -0x2000).view(np.float32), x.dtype)
InterpreterBuilder.create_dot = lambda self, a, b, *rest: dot(self, truncated(a), truncated(b), *rest)

def verdicts():
    for loss in LOSSES[:5]:
        made, state, batches = setup(batch_size=40, model={"width": 8, "depth": 1}, precision="tf32", loss=loss)
        try:
            print("passed:", choice.checked_triton(state, made, batches).name)
        except PipelineError as error:
            print(error)
verdicts()
kernels.TF32_HALF = kernels.tl.constexpr(0)
verdicts()
"""
    lines = [line for line in interpreted(script).splitlines() if "fused" in line]
    assert lines[:5] == ["passed: fused"] * 5
    assert ["truncated and not rounded" in line for line in lines[5:]] == [True] * 5


def test_without_a_compiler_auto_prefers_the_cpu(monkeypatch):
    automatic, named = (setup(**settings)[0] for settings in ({}, {"variant": "cuda_ad_rgb"}))
    assert choice.prefers_cpu(automatic) is None
    monkeypatch.setenv("CC", "/no/gcc")
    assert "a C compiler (gcc)" in choice.prefers_cpu(automatic)
    assert choice.prefers_cpu(named) is None


def test_what_is_unsupported_is_named():
    made, state, batches = setup(model={"width": 129})
    with pytest.raises(choice.PipelineError, match=r"model.width up to 64"):
        choice.checked_triton(state, made, batches)


def largest(width, depth, **settings):
    return {"inputs": 28, "batch_size": 2**15, "model": {"width": width, "depth": depth}, **settings}


DEEPEST, WIDEST = choice.TRITON_LIMITS["tf32"]
CASES = {
    "slice": {"inputs": 3, "output": "linear", "loss": "relative_l2", "batch_size": 1024, "model": {"depth": 2}},
    "default": {"inputs": 14, "batch_size": 2**18, "optimizer": "soap", "precision": "tf32"},
    "deepest": largest(*DEEPEST, precision="tf32", loss="smooth_l1"),
    "widest": largest(*WIDEST, precision="tf32", loss="smooth_l1"),
    "largest in float32": largest(64, 8),
}
# A case takes up to 40 s for each architecture. The default has all four kernels, and only sm_90 could use wgmma.
MATRIX = [pair if pair == ("default", 90) else in_full(*pair) for pair in itertools.product(CASES, SHARED_MEMORY)]


@pytest.mark.parametrize(("case", "architecture"), MATRIX)
def test_the_kernels_compile_within_shared_memory(case, architecture):
    import triton
    from triton.backends.compiler import GPUTarget

    from pipeline.engines.cuda.fused import FusedCudaEngine, without_wgmma

    made, state, _ = setup(steps=1, **CASES[case])
    launches = FusedCudaEngine(state, made).launches
    assert len(launches) == (4 if case == "default" else 2)
    for kernel, _, tensors, constants, options in launches:
        types = {name: "*fp32" if tensor.is_floating_point() else "*i64" for name, tensor in tensors.items()}
        source = triton.compiler.ASTSource(
            kernel, {name: types.get(name, "constexpr") for name in kernel.arg_names}, constants
        )
        with without_wgmma():
            compiled = triton.compile(source, GPUTarget("cuda", architecture, 32), options)
        assert compiled.asm["cubin"]
        assert "wgmma" not in compiled.asm["ptx"]
        assert compiled.metadata.shared <= SHARED_MEMORY[architecture]
        if "PRECISION" in constants:
            assert (".tf32" in compiled.asm["ptx"]) == (made.precision == "tf32")


def test_the_step_that_cuda_graphs_replay_conforms(graph_compiler):
    assert check_engine(GraphEngine, tolerance=4, model={"width": 8, "depth": 1}, **SOAP_CASE).compilations == 1
