"""The real Triton kernels without a GPU: run by Triton's interpreter, and compiled for real architectures."""

import importlib.util
import itertools
import subprocess
from pathlib import Path

import pytest
import torch
from conformance import SOAP_CASE, check_engine, setup
from helpers import in_full, thinned

from pipeline import config
from pipeline.training_engines import choice
from pipeline.training_engines.compiled import GraphEngine

pytestmark = [
    pytest.mark.triton,
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is installed on Linux, or for a GPU"),
]

SHARED_MEMORY = {80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024, 120: 99 * 1024}  # sm_89 is as sm_86
PRELUDE = """
from conformance import *
from pipeline import PipelineError
from pipeline.training_engines import choice
from pipeline.training_engines.cuda import fused, kernels
from pipeline.training_engines.cuda.fused import FusedCudaEngine
"""
# The interpreter's time grows with a launch's programs, and the reduction has one for each block of weights.
LARGE_BLOCKS = "fused.REDUCTION_BLOCK = 1024\n"


@pytest.fixture
def interpreted(python):
    """Triton reads TRITON_INTERPRET when it is imported, so this needs a process of its own."""
    return lambda script: python("-c", PRELUDE + script, TRITON_INTERPRET="1")


# These seeds have each loss, both outputs and both activations.
@pytest.mark.parametrize(
    ("seeds", "blocks"), [([1, 2, 4, 5, 6, 7, 8, 11], LARGE_BLOCKS), in_full(list(range(16)), "")], ids=["some", "all"]
)
def test_random_shapes_losses_and_outputs_conform(interpreted, seeds, blocks):
    script = f"print([check_engine(FusedCudaEngine, **random_case(seed, 40, 70), steps=2).name for seed in {seeds}])"
    assert interpreted(blocks + script).count("fused") == len(seeds)


def test_the_gradient_by_the_inputs_comes_from_beside_the_kernels(interpreted):
    """It is taken after the steps, so the two engines agree only while the weights stay."""
    script = """
fused.GRADIENT_ROWS = 64
found = []
for make in (FusedCudaEngine, EagerEngine):
    made, state, batches = setup(steps=3, batch_size=32, model={"width": 8, "depth": 2}, **{"optimizer.lr": 1e-12})
    state.learns_inputs = True
    found.append(torch.zeros(3, 32, 16))
    make(state, made).advance(batches, found[-1])
print("agree", bool(found[1].any()) and relative_error(*found) < 1e-5)
"""
    assert "agree True" in interpreted(LARGE_BLOCKS + script)


@pytest.mark.parametrize(
    "blocks",
    [LARGE_BLOCKS + "STEPS, DEPTH = 12, 1", in_full("STEPS, DEPTH = 24, 2")],
    ids=["large blocks", "as on a GPU"],
)
def test_soap_several_tiles_for_each_program_and_the_widest_layers_conform(interpreted, blocks):
    script = """
FusedCudaEngine.descend = None  # so that no part of SOAP's step is left to PyTorch
case = SOAP_CASE | {"steps": STEPS, "tolerance": 4, "batch_size": 32}
narrow = check_engine(FusedCudaEngine, model={"width": 8, "depth": DEPTH}, **case)
del FusedCudaEngine.descend
wide = check_engine(FusedCudaEngine, model={"width": 64, "depth": 1}, **case)
print("launches:", len(narrow.launches), len(wide.launches))

check_engine(FusedCudaEngine, steps=2, batch_size=33 * 32 + 1, model={"width": 4, "depth": 1})
check_engine(FusedCudaEngine, steps=2, batch_size=20, model={"width": 128, "depth": 1})
fused.MAX_PROGRAMS = 2
tiled = check_engine(FusedCudaEngine, steps=2, batch_size=150, model={"width": 8, "depth": 2})
print("tiles:", tiled.launches[0].constants["TILES_PER_PROGRAM"])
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


@pytest.mark.full
def test_the_self_check_reaches_a_refresh_which_stays_orthogonal_in_float32(interpreted):
    script = """
for loss in LOSSES[5:]:
    made, state, batches = setup(batch_size=16, model={"width": 8, "depth": 1}, loss=loss)
    choice.checked_triton(state, made, batches)

from pipeline.training_engines.cuda import soap
made, state, batches = setup(batch_size=16, model={"width": 8, "depth": 1}, optimizer="soap")
engine = choice.checked_triton(state, made, batches)

# After one step from scratch, most eigenvalues of a covariance are zero, which is the hardest case.
state.step = made.optimizer.refresh_interval - 1
engine.advance(batches[:1])
for basis in matrices(state.moments["basis"], basis_shapes(state.net.shapes)):
    assert not torch.equal(basis, torch.eye(len(basis)))
    assert torch.allclose(basis.T @ basis, torch.eye(len(basis)), atol=1e-6)

soap.RIDGE = kernels.tl.constexpr(1.0)
try:
    choice.checked_triton(state, made, batches)
except PipelineError as error:
    print(error)
"""
    assert "in its self-check, the refreshed" in interpreted(LARGE_BLOCKS + script)


@pytest.mark.full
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
    assert "a C compiler" in choice.prefers_cpu(automatic)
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
# A case takes up to 40 s for each architecture.
MATRIX = [in_full(*pair) for pair in itertools.product(CASES, SHARED_MEMORY)]


def compiled_kernels(settings, architecture):
    """Return each kernel of a step, compiled for an architecture, by its name."""
    import triton
    from triton.backends.compiler import GPUTarget

    from pipeline.training_engines.cuda.fused import FusedCudaEngine, without_wgmma

    pointer_types = {torch.float32: "*fp32", torch.int32: "*i32", torch.int64: "*i64"}
    made, state, _ = setup(steps=1, **settings)
    compiled = {}
    for kernel, _, tensors, constants, options in FusedCudaEngine(state, made).launches:
        types = {
            name: pointer_types[tensors[name].dtype] if name in tensors else "constexpr" for name in kernel.arg_names
        }
        with without_wgmma():
            source = triton.compiler.ASTSource(kernel, types, constants)
            compiled[kernel.__name__] = triton.compile(source, GPUTarget("cuda", architecture, 32), options)
    return compiled


@pytest.mark.parametrize(("case", "architecture"), MATRIX)
def test_the_kernels_compile_within_shared_memory(case, architecture):
    compiled = compiled_kernels(CASES[case], architecture)
    assert len(compiled) == (4 if case == "default" else 2)
    for kernel in compiled.values():
        assert kernel.asm["cubin"]
        assert "wgmma" not in kernel.asm["ptx"]
        assert kernel.metadata.shared <= SHARED_MEMORY[architecture]
    assert (".tf32" in compiled["partial_gradients"].asm["ptx"]) == (CASES[case].get("precision") == "tf32")


# For each recipe that a GPU may be given, the most inputs that its materials have, near enough.
RECIPE_INPUTS = {
    "cuda": 16,
    "noisy cuda": 32,
    "noisy walks cuda": 16,
    "levels texture": 32,
    "family": 32,
    "collection": 32,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("recipe", thinned(RECIPE_INPUTS, "cuda"))
def test_on_a_workstations_card_a_default_step_has_no_float64_and_spills_no_register(recipe):
    import triton

    made = config.defaults(recipe.split())
    model = {"width": made.model.width, "depth": made.model.depth, "activation": made.model.activation}
    settings = {"inputs": RECIPE_INPUTS[recipe], "batch_size": made.batch_size, "optimizer": "soap", "model": model}
    settings["loss"] = made.loss
    compiled = compiled_kernels(settings, architecture=86)
    assert len(compiled) == 4
    for name, kernel in compiled.items():
        Path("kernel.cubin").write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", "kernel.cubin"], text=True)
        assert "STACK:0 " in usage, name
        assert "f64" not in kernel.asm["ptx"], name


def test_the_step_that_cuda_graphs_replay_conforms(graph_compiler):
    assert check_engine(GraphEngine, tolerance=4, model={"width": 8, "depth": 1}, **SOAP_CASE).compilations == 1
