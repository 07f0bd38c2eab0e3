import functools
import gc
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from conformance import LOSSES, SOAP_CASE, check_engine, random_case, relative_error, setup
from helpers import in_full, needs_compiler

import pipeline
from pipeline import config
from pipeline.frameworks.pytorch import matrices
from pipeline.training_engines import optimizers
from pipeline.training_engines.compiled import CompiledEngine
from pipeline.training_engines.cpu import host
from pipeline.training_engines.cpu.engine import FusedCpuEngine
from pipeline.training_engines.eager import EagerEngine
from pipeline.training_engines.losses import mean_loss
from pipeline.training_engines.schedule import step_sizes

fused = functools.partial(FusedCpuEngine, threads=2)


def test_eager_is_a_plain_pytorch_loop():
    made, state, batches = setup(
        steps=20, loss="mse", **{"optimizer.schedule": "constant", "optimizer.warmup_steps": 0}
    )
    layers = state.net.export().layers
    linears = [torch.nn.Linear(*layer.weight.shape[::-1]) for layer in layers]
    for linear, layer in zip(linears, layers, strict=True):
        linear.load_state_dict({"weight": torch.tensor(layer.weight), "bias": torch.tensor(layer.bias)})
    net = torch.nn.Sequential(*[module for linear in linears for module in (linear, torch.nn.ReLU())][:-1])
    adam = torch.optim.Adam(net.parameters(), lr=made.optimizer.lr, eps=1e-10)
    expected = []
    for batch in batches:
        loss = torch.nn.functional.mse_loss(torch.exp(net(batch[:, :5]) - 2) * batch[:, 8:9], batch[:, 5:8])
        adam.zero_grad()
        loss.backward()
        adam.step()
        expected.append(loss.item())
    np.testing.assert_allclose(EagerEngine(state, made).advance(batches), expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("log_l1", (np.log(2.01 / 0.51) + np.log(0.11 / 0.01)) / 2),
        ("relative_l2", (2.25 / 4.01 + 1) / 2),
        ("mse", (2.25 + 0.01) / 2),
        ("l1", 0.8),
        ("smooth_l1", (1 + 0.005) / 2),
    ],
)
def test_loss_values(name, expected):
    assert mean_loss(name, torch.tensor([2.0, 0.0]), torch.tensor([0.5, 0.1])).item() == pytest.approx(expected)


@pytest.mark.parametrize("name", LOSSES)
def test_losses_refuse_to_broadcast(name):
    with pytest.raises(ValueError, match="differ in shape"):
        mean_loss(name, torch.ones(3, 8), torch.ones(3, 1))


@pytest.mark.parametrize(("schedule", "late"), [("linear", 0.25), ("cosine", 0.146)])
def test_schedule_warms_up_then_decays(schedule, late):
    optimizer = config.compose(
        {"optimizer": {"lr": 1.0, "beta1": 0, "beta2": 0, "warmup_steps": 10, "schedule": schedule}}
    ).optimizer
    rates = step_sizes(optimizer, 1000, 0, 1000)
    assert rates[[0, 9, 500, 750]] == pytest.approx([0.1, 1, 0.5, late], abs=0.01)
    assert 0 < rates[-1] < 0.002
    assert np.array_equal(step_sizes(optimizer, 1000, 37, 5), rates[37:42])


def test_soap_finds_the_eigenbasis():
    made, state, batches = setup(steps=30, optimizer="soap", model={"width": 6, "depth": 1})
    EagerEngine(state, made).advance(batches)
    for _ in range(300):
        optimizers.refresh_basis(state.net.shapes, state.moments)
    shapes = optimizers.basis_shapes(state.net.shapes)
    for basis, covariance in zip(*(matrices(state.moments[n], shapes) for n in ("basis", "covariance")), strict=True):
        rotated = basis.T @ covariance @ basis
        assert relative_error(torch.diag(rotated.diag()), rotated.double()) < 1e-2


# The first ten seeds have each loss with each output.
@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(10), *map(in_full, range(10, 40))])
def test_fused_conforms(seed):
    check_engine(fused, **random_case(seed))


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [1, 127, 128, 129, 2049, 9000])
def test_fused_takes_ragged_batches(batch_size):
    check_engine(fused, batch_size=batch_size, model={"width": 128, "depth": 2}, loss="mse")


@pytest.mark.parametrize("width", [3, in_full(16), in_full(32), 45])
def test_fused_soap_conforms(width):
    check_engine(fused, tolerance=4, model={"width": width, "depth": 2}, **SOAP_CASE)


def test_fused_gives_the_same_bits_for_any_threads_and_spans():
    results = []
    for threads, span in ((1, 60), (2, 60), (5, 7)):
        made, state, batches = setup(steps=60, optimizer="soap", batch_size=3000)
        engine = FusedCpuEngine(state, made, threads)
        losses = torch.cat([engine.advance(part) for part in batches.split(span)])
        engine.close()
        results.append(torch.cat([losses, *state.tensors().values()]))
    assert all(torch.equal(results[0], other) for other in results[1:])


def test_fused_updates_the_modules_own_memory():
    made, state, batches = setup()
    parameter = next(state.net.parameters())
    address, before = parameter.data_ptr(), parameter.detach().clone()
    fused(state, made).advance(batches)
    assert parameter.data_ptr() == address
    assert all(
        not torch.equal(*pair)
        for pair in zip(*(matrices(w, state.net.shapes) for w in (parameter, before)), strict=True)
    )
    assert np.float32(1e-37) * np.float32(1e-3) > 0, "denormals must be back on"


@pytest.mark.parametrize(
    ("lanes", "seeds"),
    [(4, [1]), (8, [7]), *(in_full(lanes, list(range(10))) for lanes in (4, 8, 16))],
)
def test_fused_conforms_at_other_vector_widths(python, lanes, seeds):
    script = f"""
import functools
from pathlib import Path
from conformance import SOAP_CASE, check_engine, random_case
from pipeline.training_engines.cpu import host
from pipeline.training_engines.cpu.engine import FusedCpuEngine

fused = functools.partial(FusedCpuEngine, threads=2)
for seed in {seeds}:
    check_engine(fused, **random_case(seed))
check_engine(fused, tolerance=4, **SOAP_CASE)
print("lanes", host.LANES)
"""
    assert f"lanes {lanes}" in python("-c", script, PIPELINE_SIMD_LANES=str(lanes))


def test_vector_width_follows_the_host():
    hosts = ("+avx,+avx2,+avx512f", "+avx,+avx2,-avx512f", "+sse2,-avx", "+neon")
    assert [host.lanes_for(features) for features in hosts] == [16, 8, 4, 4]


def test_engines_refuse_batches_of_another_shape():
    made, state, batches = setup()
    with pytest.raises(ValueError, match="batches must be"):
        fused(state, made).advance(batches[:, :100])


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "mode"), list(zip(LOSSES, 3 * config.CHOICES["compile_mode"], strict=False)))
def test_compiled_conforms_in_one_graph(loss, mode, graph_compiler):
    random_state = torch.get_rng_state()
    engine = check_engine(CompiledEngine, loss=loss, compile_mode=mode, model={"width": 8, "depth": 1})
    assert engine.compilations == 1, "the learning rate changed on every step"
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.slow
@needs_compiler
def test_compiled_soap_conforms(monkeypatch):
    """With the real C++ compiler, which most tests leave to `make test-full`."""
    monkeypatch.setattr("torch._inductor.config.cpp_cache_precompile_headers", False)  # It pays only if used again.
    random_state = torch.get_rng_state()
    assert check_engine(CompiledEngine, tolerance=4, model={"width": 8, "depth": 1}, **SOAP_CASE).compilations == 1
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.slow
def test_a_compiled_engine_is_freed(graph_compiler):
    engine = weakref.ref(check_engine(CompiledEngine, loss="mse", model={"width": 8, "depth": 1}))
    gc.collect()
    assert engine() is None


@pytest.mark.slow
def test_compiled_never_runs_out_of_variants(graph_compiler):
    with torch._dynamo.config.patch(recompile_limit=1):
        for batch_size in (200, 200, 16):
            case = {"batch_size": batch_size, "loss": "mse", "model": {"width": 8, "depth": 1}}
            assert check_engine(CompiledEngine, **case).compilations == 1


@pytest.mark.full
@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"CXX": "/no/compiler", "TORCHDYNAMO_SUPPRESS_ERRORS": "1"}, "C++ compiler"),
        ({"TORCHDYNAMO_DISABLE": "1"}, "switched off"),
    ],
)
def test_compiled_fails_rather_than_run_eagerly(python, tmp_path, environment, message):
    arguments = ("-m", "pipeline.train", "experiment=slice", "engine=compiled", "hydra.run.dir=run")
    assert message in python(*arguments, status=1, TORCHINDUCTOR_CACHE_DIR=str(tmp_path / "cache"), **environment)
    assert not (tmp_path / "run/model.safetensors").exists()


@pytest.mark.slow
def test_compiled_names_a_missing_compiler_and_a_switched_off_dynamo(monkeypatch):
    settings = {"experiment": "slice", "engine": "compiled", "model": {"width": 4, "depth": 1}}
    with (
        torch._inductor.config.patch({"cpp.cxx": ("/no/compiler",)}),
        torch._dynamo.config.patch(suppress_errors=True),
        pytest.raises(pipeline.PipelineError, match=r"torch.compile failed: .*C\+\+ compiler"),
    ):
        pipeline.fit("diffuse", out="run", **settings)
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    with pytest.raises(pipeline.PipelineError, match="switched off"):
        pipeline.fit("diffuse", out="run", **settings)
    assert not Path("run/model.safetensors").exists()


@pytest.mark.parametrize("engine", ["eager", "fused"])
def test_divergence_names_the_step_and_writes_no_model(engine, tmp_path):
    with pytest.raises(pipeline.PipelineError, match=r"stopped being finite at step 2\b.*optimizer.lr"):
        pipeline.fit("gold", experiment="slice", engine=engine, out="run", **{"optimizer.lr": 1e30})
    assert not list((tmp_path / "run").glob("*.safetensors"))


def test_a_damaged_or_unwritable_kernel_cache_only_costs_time(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    check_engine(fused, model={"width": 4, "depth": 1})
    (stored,) = (tmp_path / "cache/neural-bsdf").iterdir()
    stored.write_bytes(stored.read_bytes()[:200])
    check_engine(fused, model={"width": 4, "depth": 1})
    assert stored.stat().st_size > 200
    monkeypatch.setenv("XDG_CACHE_HOME", str(stored))
    check_engine(fused, model={"width": 4, "depth": 1})
