"""The suite that holds every engine to `eager`."""

import numpy as np
import torch

from pipeline import config
from pipeline.frameworks.pytorch import NeuralBSDF, flattened, matrices
from pipeline.model.encoding import Encoding
from pipeline.model.features import FEATURES
from pipeline.model.layout import Layout, RowKind
from pipeline.training_engines.base import State
from pipeline.training_engines.eager import EagerEngine
from pipeline.training_engines.optimizers import basis_shapes

LOSSES = (*config.CHOICES["loss"], "contrastive")


def random_case(seed, max_width=130, max_batch=700):
    rng = np.random.default_rng(seed)
    return {
        "inputs": int(rng.integers(1, 25)),
        "output": ("exp", "linear")[seed // len(LOSSES) % 2 and LOSSES[seed % len(LOSSES)] != "contrastive"],
        "loss": LOSSES[seed % len(LOSSES)],
        "batch_size": int(rng.integers(1, max_batch)),
        "model": {"width": int(rng.integers(1, max_width)), "depth": int(rng.integers(1, 5))},
        "model.activation": ("relu", "smelu")[seed % 3 == 1],
        "loss_guard": seed % 4 < 2,
    }


def setup(inputs=5, output="exp", steps=4, device="cpu", dtype=torch.float32, **settings):
    """A config, a state and batches, the same for the same arguments."""
    made = config.compose(
        {
            "optimizer": "adam",
            "batch_size": 200,
            "optimizer.warmup_steps": 3,
            "steps": 50,
            "sampling.steps_per_launch": steps,
        }
        | settings
    )
    encoding, shape = Encoding(tuple(FEATURES)[:inputs], output), made.model
    net = NeuralBSDF.untrained(encoding, shape.width, shape.depth, 1, shape.activation)
    generator = torch.Generator().manual_seed(2)
    with torch.no_grad():
        net.weights += 0.02 * torch.randn(net.weights.shape, generator=generator)  # biases too
    batches = torch.zeros(steps, made.batch_size, Layout(inputs).length)
    batches[..., :inputs] = 2 * torch.rand(steps, made.batch_size, inputs, generator=generator) - 1
    batches[..., inputs : inputs + 3] = 3 * torch.rand(steps, made.batch_size, 3, generator=generator) ** 4
    batches[..., inputs + 3] = torch.rand(steps, made.batch_size, generator=generator)
    if made.loss == "unbiased":
        batches[:, ::3, inputs : inputs + 3] *= -1
    batches[:, ::3, Layout(inputs).kind] = RowKind.DECOY if made.loss == "contrastive" else RowKind.COARSE
    batches[:, 5::7, inputs:] = 0  # masked samples
    return made, State.start(net.to(device, dtype), made), batches.to(device, dtype)


def relative_error(value, exact):
    return float((value.cpu().double() - exact.cpu()).norm() / exact.cpu().norm().clamp(min=1e-30))


def comparable(state):
    """The moments, without what is arbitrary: the sign of each of SOAP's basis vectors, which the mean shares."""
    moments = dict(state.moments)
    if "basis" in moments:
        bases = matrices(moments["basis"], basis_shapes(state.net.shapes))
        means = matrices(moments["mean"], state.net.shapes)
        moments["mean"] = flattened([bases[2 * i] @ mean @ bases[2 * i + 1].T for i, mean in enumerate(means)])
        moments["basis"] = moments["basis"].abs()
    return moments


def check_engine(make_engine, device="cpu", tolerance=1.0, **case):
    """Loss and gradient against float64, then the state after several steps."""
    made, exact, exact_batches = setup(dtype=torch.float64, **case)
    _, state, batches = setup(device=device, **case)
    reference, engine = EagerEngine(exact, made), make_engine(state, made)
    start = exact.tensors()["weights"].clone()
    engine.warm_up(batches)
    assert state.step == 0
    assert torch.equal(state.tensors()["weights"].cpu().double(), start)

    assert relative_error(engine.advance(batches[:1]), reference.advance(exact_batches[:1])) < 1e-5 * tolerance
    # After one step, the first moment is a multiple of the gradient.
    assert relative_error(state.moments["mean"], exact.moments["mean"]) < 2e-5 * tolerance

    assert relative_error(engine.advance(batches[1:]), reference.advance(exact_batches[1:])) < 1e-3 * tolerance
    assert state.step == exact.step == len(batches)
    moved = state.net.weights.detach().cpu() - start
    assert relative_error(moved, exact.net.weights.detach() - start) < 5e-3 * tolerance
    for name, moment in exact.moments.items():
        assert relative_error(comparable(state)[name], comparable(exact)[name]) < 5e-3 * tolerance, name
        assert moment.any()
    engine.close()
    return engine


SOAP_CASE = {"optimizer": "soap", "optimizer.refresh_interval": 10, "optimizer.lr": 0.002, "steps": 24, "loss": "mse"}
