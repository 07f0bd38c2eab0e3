import gc

import drjit as dr
import pytest
import torch
from conformance import LOSSES, SOAP_CASE, check_engine, random_case, setup
from gpu_materials import MATERIALS
from helpers import preset, same_weights

import pipeline
from pipeline import config
from pipeline.config import defaults
from pipeline.kinds.choice import kind_of
from pipeline.runtime import using_variant
from pipeline.sampling.inputs import choose_encoding
from pipeline.sampling.stream import Stream
from pipeline.training.trainer import Trainer
from pipeline.training_engines.choice import choose_engine
from pipeline.training_engines.compiled import GraphEngine

pytestmark = pytest.mark.gpu


def fused(state, made):
    from pipeline.training_engines.cuda.fused import FusedCudaEngine

    return FusedCudaEngine(state, made)


@pytest.mark.parametrize("seed", range(2 * len(LOSSES)))
def test_fused_conforms(seed):
    check_engine(fused, "cuda", tolerance=3, **random_case(seed, max_width=65))


@pytest.mark.parametrize(
    "case", [SOAP_CASE, {"batch_size": 2**17 + 5, "loss": "mse"}, {"model": {"width": 64, "depth": 2}}]
)
def test_fused_conforms_with_soap_and_at_its_limits(case):
    check_engine(fused, "cuda", tolerance=5, **case)


@pytest.mark.parametrize(("batch_size", "width"), [(2**18, 32), (4096, 64), (4096, 128)])
def test_tf32_passes_the_self_check(batch_size, width):
    settings = {"batch_size": batch_size, "model": {"width": width}, "precision": "tf32", "engine": "fused"}
    made, state, batches = setup(device="cuda", steps=2, **settings)
    assert choose_engine(state, made, batches)[0].name == "fused"


@pytest.mark.parametrize("case", [{}, SOAP_CASE])
def test_compiled_conforms(case):
    assert check_engine(GraphEngine, "cuda", tolerance=5, **case).compilations == 1


def test_unsynchronised_batches_equal_synchronised_ones():
    material = preset("gold")
    stream = Stream(kind_of(material, defaults()).dataset, choose_encoding(material.traits), 2**16, 4, seed=0)
    ballast = torch.rand(4096, 4096, device="cuda")

    def sums(wait):
        found = []
        for index in range(20):
            batches = stream.hand_off(stream.launch(index))
            wait()
            ballast @ ballast  # PyTorch lags behind, while Dr.Jit recycles the buffer
            found.append(batches.double().sum())
            wait()
        return torch.stack(found)

    assert torch.equal(sums(lambda: None), sums(torch.cuda.synchronize))


@pytest.mark.parametrize("engine", ["fused", "compiled"])
def test_steps_are_replayed_without_waiting_for_the_gpu(engine):
    made, state, batches = setup(device="cuda", engine=engine)
    chosen, _ = choose_engine(state, made, batches)
    assert chosen.graph is not None
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = chosen.advance(batches)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses.isfinite().all()


@pytest.mark.parametrize(
    ("engine", "precision"), [("eager", "float32"), ("compiled", "float32"), ("fused", "float32"), ("fused", "tf32")]
)
def test_a_run_fits_without_recompiles_and_loads_on_a_cpu(engine, precision, python):
    run = pipeline.fit("gold", steps=2000, engine=engine, precision=precision)
    assert run.summary["variant"].startswith("cuda")
    assert run.summary["recompiles"] == 0
    assert run.summary["quality"]["smape"] < 0.015
    script = (
        f"import pipeline, torch; net = pipeline.load({str(run.model_path)!r}); up = torch.tensor([0.0, 0, 1])\n"
        "assert not torch.cuda.is_available(); print(net(up, up)[0].item())"
    )
    up = torch.tensor([0.0, 0, 1], device="cuda")
    assert float(python("-c", script).split()[0]) == pytest.approx(run.net.cuda()(up, up)[0].item(), rel=1e-3)


@pytest.mark.parametrize("name", MATERIALS)
def test_every_kind_of_material_fits_as_well_as_on_the_cpu(name):
    make, settings = MATERIALS[name]
    settings = {"steps": 1000, "batch_size": 2048, "optimizer.refresh_interval": 10, "quiet": True} | settings
    on_gpu = pipeline.fit(make(), **settings).summary
    with using_variant("llvm_ad_rgb"):
        on_cpu = pipeline.fit(make(), **settings).summary
    assert on_gpu["variant"].startswith("cuda")
    assert on_cpu["variant"].startswith("llvm")
    assert (on_gpu["engine"], on_gpu["recompiles"]) == ("fused", 0)
    assert on_gpu["quality"]["smape"] < 1.5 * on_cpu["quality"]["smape"] + 0.005


def test_a_run_repeats_bit_for_bit():
    assert same_weights(*(pipeline.fit("gold", steps=300, engine="fused").directory for _ in range(2)))


def test_memory_is_flat():
    settings = config.compose({"experiment": "slice", "steps": 10**6, "sampling.steps_per_launch": 100})
    trainer = Trainer(kind_of(preset("diffuse"), settings))
    engine, used = trainer.warm_up(), []
    for index in range(600):
        engine.advance(trainer.stream.hand_off(trainer.stream.launch(index)))
        if index in (59, 599):
            gc.collect()
            dr.sync_thread()
            torch.cuda.synchronize()
            used.append(torch.cuda.memory_allocated() + dr.detail.malloc_watermark(dr.JitBackend.CUDA))
    assert used[1] <= used[0] + 2**20
