"""The real Triton kernels without a GPU: run by Triton's interpreter, and compiled for real architectures."""

import sys

import pytest
from conformance import SOAP_CASE, check_engine, setup

from pipeline.engines import choice
from pipeline.engines.cuda.compiled import GraphEngine

pytestmark = [
    pytest.mark.triton,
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


@pytest.fixture
def interpreted(python):
    """Triton reads TRITON_INTERPRET when it is imported, so this needs a process of its own."""
    return lambda script: python("-c", PRELUDE + script, TRITON_INTERPRET="1")


def test_random_shapes_losses_and_outputs_conform(interpreted):
    script = "print([check_engine(FusedCudaEngine, **random_case(seed, 40, 70), steps=2).name for seed in range(10)])"
    assert interpreted(script).count("fused") == 10


def test_soap_several_tiles_for_each_program_and_the_widest_layers_conform(interpreted):
    script = """
check_engine(FusedCudaEngine, tolerance=4, batch_size=64, model={"width": 8, "depth": 2}, **SOAP_CASE)
check_engine(FusedCudaEngine, steps=2, batch_size=33 * 32 + 1, model={"width": 4, "depth": 1})
check_engine(FusedCudaEngine, steps=2, batch_size=20, model={"width": 128, "depth": 1})
fused.MAX_PROGRAMS = 2
print("tiles:", check_engine(FusedCudaEngine, batch_size=150).launches[0].constants["TILES_PER_PROGRAM"])
"""
    assert "tiles: 3" in interpreted(script)


def test_a_default_step_is_four_launches_and_no_pytorch(interpreted):
    script = """
FusedCudaEngine.descend = None
engine = check_engine(FusedCudaEngine, tolerance=4, inputs=11, batch_size=256, **SOAP_CASE)
print("launches:", len(engine.launches), engine.state.net.sizes)
del FusedCudaEngine.descend
wide = check_engine(FusedCudaEngine, tolerance=4, batch_size=32, model={"width": 64, "depth": 1}, **SOAP_CASE)
print("wide:", len(wide.launches))
"""
    assert "launches: 4 (11, 32, 32, 32, 3)\nwide: 2" in interpreted(script)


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
    for loss in LOSSES:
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


@pytest.mark.parametrize("architecture", SHARED_MEMORY)
@pytest.mark.parametrize(
    "case",
    [
        {"inputs": 3, "output": "linear", "loss": "relative_l2", "batch_size": 1024, "model": {"depth": 2}},
        {"inputs": 14, "batch_size": 2**18, "optimizer": "soap", "precision": "tf32"},
        *(
            {
                "inputs": 28,
                "batch_size": 2**15,
                "precision": "tf32",
                "loss": "smooth_l1",
                "model": {"width": w, "depth": d},
            }
            for w, d in choice.TRITON_LIMITS["tf32"]
        ),
        {"inputs": 28, "batch_size": 2**15, "model": {"width": 64, "depth": 8}},
    ],
    ids=["slice", "default", "deepest", "widest", "largest in float32"],
)
def test_the_kernels_compile_within_shared_memory(case, architecture):
    import triton
    from triton.backends.compiler import GPUTarget

    from pipeline.engines.cuda.fused import FusedCudaEngine, without_wgmma

    made, state, _ = setup(steps=1, **case)
    for kernel, _, tensors, constants, options in FusedCudaEngine(state, made).launches:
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


def test_the_step_that_cuda_graphs_replay_conforms():
    assert check_engine(GraphEngine, tolerance=4, model={"width": 8, "depth": 1}, **SOAP_CASE).compilations == 1
