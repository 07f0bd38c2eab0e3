"""The one trainer of heads: the fused kernel against PyTorch's autograd, and the cache of its results."""

import dataclasses

import numpy as np
import pytest
import torch

from pipeline.config import compose
from pipeline.frameworks import arrays
from pipeline.lobe_fitting import lobe_fit
from pipeline.materials.loading import material_for
from pipeline.model.head import HeadTask
from pipeline.training.resources import using_threads
from pipeline.training_engines import head_training
from pipeline.training_engines.cuda.replay import ReplayedEagerEngine
from pipeline.training_engines.head_training import train_head

BATCH = 200  # three tiles and a short one
X = np.random.default_rng(0).uniform(-1, 1, (2, 4 * BATCH)).astype(np.float32)
GOALS = [np.abs(X[0]) + X[1], 0.5 + X[1]]


def with_every_operation(ops, y, goal):
    """It is least where the first two outputs are the goals, and the third is 0.3."""
    first = y[0] - goal[0]
    second = y[1] - goal[1]
    is_far = (first < -1) | ~(first <= 1) & (first >= 0)
    huber = ops.select(is_far, 2 * abs(first) - 1, first * first)
    third = ops.relu(y[2] - 0.3) + ops.relu(0.3 - y[2])
    return huber + second * second + ops.log(ops.sqrt(1 + third * third)) + third * third / (2 + ops.exp(-y[2]))


TASK = HeadTask(list(X), GOALS, with_every_operation, (6,), [0.1, 0.2, 0.0], 400, BATCH, constant=(1,))


@pytest.fixture(autouse=True)
def no_results_from_earlier_tests(monkeypatch, tmp_path):
    for module in (head_training, lobe_fit):
        monkeypatch.setattr(module, "code_digest", lambda *patterns: str(tmp_path))


def test_it_learns_the_goals_and_a_constant_output_their_mean():
    first, constant, third = train_head(TASK)(arrays.run, list(X))
    assert np.abs(first - GOALS[0]).mean() < 0.02
    assert np.ptp(constant) == 0
    assert constant[0] == pytest.approx(GOALS[1].mean(), abs=0.01)
    np.testing.assert_allclose(third, 0.3, atol=0.02)


def test_the_fused_and_the_replayed_steps_are_those_of_autograd(monkeypatch):
    """These steps end before SOAP first refreshes its bases, which test_engines.py checks."""
    task = dataclasses.replace(TASK, steps=9)
    expected = train_head(task, engine="eager").weights
    np.testing.assert_allclose(train_head(task).weights, expected, atol=1e-5)

    monkeypatch.setattr(head_training, "_engine", lambda name, state, config, _: ReplayedEagerEngine(state, config))
    assert train_head(task, engine="eager").weights == expected


@pytest.mark.gpu
def test_a_gpu_takes_the_same_steps():
    task = dataclasses.replace(TASK, steps=9)
    np.testing.assert_allclose(train_head(task, "cuda").weights, train_head(task).weights, atol=1e-3)


def test_a_head_does_not_depend_on_the_number_of_threads(monkeypatch):
    monkeypatch.setattr(head_training, "cached", lambda make, *made_from: make())
    heads = []
    for threads in (1, 3):
        with using_threads(threads):
            heads.append(train_head(TASK))
    assert heads[0] == heads[1]


def test_a_row_without_a_finite_slope_is_left_out():
    goal = GOALS[0].copy()
    goal[::50] = np.nan
    task = dataclasses.replace(TASK, targets=[goal, GOALS[1]])
    assert np.abs(train_head(task)(arrays.run, list(X))[0] - GOALS[0]).mean() < 0.02

    task = dataclasses.replace(task, steps=9)
    with torch.no_grad():  # as a user's code may be, when it saves a model
        np.testing.assert_allclose(train_head(task, engine="eager").weights, train_head(task).weights, atol=1e-5)


def test_only_the_very_same_task_comes_from_the_cache(monkeypatch):
    head = train_head(TASK)
    monkeypatch.setattr(head_training, "_engine", lambda *_: pytest.fail("trained"))
    assert train_head(TASK) == head
    for change in (
        {"inputs": list(X[::-1])},
        {"targets": GOALS[::-1]},
        {"error": lambda ops, y, goal: 2 * with_every_operation(ops, y, goal)},
        {"widths": (5,)},
        {"start": [0.0] * 3},
        {"steps": 399},
        {"batch_size": 100},
        {"constant": ()},
    ):
        with pytest.raises(pytest.fail.Exception, match="trained"):
            train_head(dataclasses.replace(TASK, **change))


def test_a_materials_analytic_lobes_are_fitted_once(monkeypatch):
    def lobes(alpha, are_few=False):
        material = material_for(compose({}), {"type": "roughconductor", "alpha": alpha})
        return lobe_fit.fit_lobes(material.surface, material.traits.support, isotropic=True, are_few=are_few)

    first = lobes(0.2)
    monkeypatch.setattr(lobe_fit, "_likeliest_mixture", lambda *_: pytest.fail("fitted"))
    assert lobes(0.2) == first
    for other in ((0.21,), (0.2, True)):
        with pytest.raises(pytest.fail.Exception, match="fitted"):
            lobes(*other)
