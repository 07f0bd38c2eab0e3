import numpy as np
import pytest
import torch
from conformance import relative_error

from pipeline import config
from pipeline.frameworks.pytorch import NeuralBSDF
from pipeline.model.encoding import DIRECTIONS, Encoding
from pipeline.model.gamut import Gamut
from pipeline.model.layout import PIXEL_ROWS, Layout, PixelTargets, RowKind
from pipeline.training_engines.base import State
from pipeline.training_engines.compiled import CompiledEngine
from pipeline.training_engines.cpu.engine import FusedCpuEngine
from pipeline.training_engines.eager import EagerEngine
from pipeline.training_engines.pixel_loss import PixelLoss


def loss_of_one_pixel(first, second, low, high):
    """Return the loss, and its slope by each half's estimate, if all rows of a half predict the same grey."""
    halves = torch.tensor([first, second], requires_grad=True)
    prediction = halves.repeat_interleave(PIXEL_ROWS // 2).expand(3, -1)
    targets = torch.tensor([0, 2 / PIXEL_ROWS, low, high]).repeat_interleave(3)[:, None].expand(-1, PIXEL_ROWS)
    loss = PixelLoss()(prediction, targets, torch.ones(PIXEL_ROWS), torch.full((PIXEL_ROWS,), RowKind.PIXEL))
    return loss.item(), *torch.autograd.grad(loss, halves)[0].tolist()


def test_the_loss_is_the_product_of_the_halves_errors():
    assert loss_of_one_pixel(1.5, 0.8, low=1, high=1) == pytest.approx((0.5 * -0.2, -0.2 / 2, 0.5 / 2), abs=1e-6)


def test_a_clipped_pixel_is_only_a_bound():
    assert loss_of_one_pixel(1.5, 2.0, low=1, high=1e20) == (0, 0, 0)
    assert loss_of_one_pixel(0.5, 0.5, low=1, high=1e20) == pytest.approx((0.25, -0.25, -0.25))


def start(dtype):
    """The width ends inside a vector, where SmeLU leaves the padding above zero."""
    made = config.compose(
        {"loss": "by_pixel", "optimizer": "adam", "batch_size": 5 * PIXEL_ROWS, "sampling.steps_per_launch": 3}
    )
    encoding = Encoding(DIRECTIONS, gamut=Gamut((0.5, 0.0, 0.1), (0.25, 0.5, 0.25)))
    net = NeuralBSDF.untrained(encoding, 13, 2, 1, "smelu")
    layout = Layout(len(DIRECTIONS), targets=PixelTargets.COLUMNS)
    rng = np.random.default_rng(0)
    rows = rng.random((3, 5, PIXEL_ROWS, layout.length))
    rows[..., layout.inputs + 6 : layout.inputs + 9] = 2 * rng.random((3, 5, 1, 3))
    rows[..., layout.inputs + 9 : layout.scale] = rows[..., layout.inputs + 6 : layout.inputs + 9]
    rows[:, 1, :, layout.scale - 1] = 1e20
    rows[..., layout.kind] = RowKind.PIXEL
    rows[:, 3, :, layout.kind] = RowKind.USUAL
    return made, State.start(net.to(dtype), made), torch.tensor(rows, dtype=dtype).flatten(1, 2)


def check_against_eager(make_engine):
    made, exact, exact_batches = start(torch.float64)
    _, state, batches = start(torch.float32)
    engine = make_engine(state, made)
    engine.warm_up(batches)
    assert relative_error(engine.advance(batches), EagerEngine(exact, made).advance(exact_batches)) < 1e-4
    assert relative_error(state.moments["mean"], exact.moments["mean"]) < 1e-4
    engine.close()


def test_the_fused_engine_agrees_with_eager():
    check_against_eager(lambda state, made: FusedCpuEngine(state, made, threads=2))


@pytest.mark.slow
def test_the_compiled_engine_agrees_with_eager(graph_compiler):
    check_against_eager(CompiledEngine)
