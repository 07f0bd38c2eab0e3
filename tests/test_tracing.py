"""A user's network is stored as it computes, or the user is told."""

import math
from pathlib import Path

import pytest
import torch
from torch import nn

import pipeline
from pipeline.frameworks.capture import capture
from pipeline.frameworks.pytorch import NeuralBSDF
from pipeline.model.encoding import DIRECTIONS, Encoding
from pipeline.run_folder import RunFolder

QUICK = {"steps": 5, "batch_size": 64, "threads": 1}


class Applied(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.layer = nn.Linear(function(torch.ones(2, 6)).flatten(1).shape[1], 3)

    def forward(self, x):
        return self.layer(self.function(x).flatten(1))


def norm_of_channels():
    norm = nn.BatchNorm1d(2).eval().requires_grad_(False)
    norm.running_mean += torch.tensor([1.0, -2.0])
    return lambda x: norm(x.view(-1, 2, 3))


FUNCTIONS = {
    "polynomial": lambda x: x[..., None] ** torch.arange(4.0),
    "zeroth": lambda x: x**0,
    "odd": lambda x: x**9,
    "even": lambda x: x**10,
    "negative odd": lambda x: (x - 3) ** -9 * 100,
    "negative tensor": lambda x: (x - 3)[..., None] ** torch.tensor([-1.0, -2.0]),
    "one tensor": lambda x: x ** torch.tensor(3.0),
    "computed": lambda x: (x - 2) ** (x + 2).floor(),
    "negative base": lambda x: (-2.0) ** (x * 2).floor(),
    "root": lambda x: x.abs() ** 0.3,
    "largest": lambda x: x.norm(math.inf, dim=1, keepdim=True),
    "smallest": lambda x: x.norm(-math.inf, dim=1, keepdim=True),
    "count": lambda x: x.norm(0, dim=1, keepdim=True),
    "softplus": lambda x: nn.functional.softplus(x, beta=2, threshold=1),
    "log1p": lambda x: (x * 1e-8).log1p() * 1e8 + (x * 0.5).log1p(),
    "expm1": lambda x: (x * 1e-8).expm1() * 1e8 + x.expm1(),
    "batch norm": norm_of_channels(),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_operator_is_traced_for_negative_numbers_and_zero(name):
    torch.manual_seed(0)
    module = Applied(FUNCTIONS[name]).eval()
    model = capture(module, Encoding(DIRECTIONS), torch.rand(16, 6))
    inputs = torch.rand(64, 6) * 3 - 1.5
    inputs[::4, ::2] = 0
    torch.testing.assert_close(NeuralBSDF(model).outputs(inputs.T, None).T, module(inputs), rtol=1e-4, atol=1e-4)


class HalfPrecision(nn.Linear):
    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return super().forward(x * 8).float()


def test_a_network_under_autocast_is_captured():
    torch.manual_seed(0)
    module = HalfPrecision(6, 3)
    inputs = torch.rand(64, 6)
    model = capture(module, Encoding(DIRECTIONS), inputs)
    torch.testing.assert_close(NeuralBSDF(model).outputs(inputs.T, None).T, module(inputs), rtol=0.02, atol=0.05)


class ComesToMixSamples(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.register_buffer("mixing", torch.zeros(()))

    def forward(self, x):
        if self.training:
            self.mixing.fill_(1)
        y = super().forward(x)
        return y - self.mixing * y.mean(0)


def test_a_network_that_is_lost_in_training_is_reported(capsys, monkeypatch):
    monkeypatch.setattr("pipeline.finished_runs.evaluation.write_evaluation", lambda *arguments: None)  # it is slow
    run = pipeline.fit("diffuse", network=ComesToMixSamples, **QUICK)
    assert "The trained network cannot be rendered" in capsys.readouterr().err
    assert "rest of its batch" in run.summary["uncaptured"]


def test_a_network_that_cannot_be_saved_is_refused_before_it_trains():
    def network(inputs, outputs):
        layer = nn.Linear(inputs, outputs)
        layer.register_buffer("table", torch.zeros(2, dtype=torch.bfloat16))
        return layer

    with pytest.raises(pipeline.PipelineError, match="table cannot be saved"):
        pipeline.fit("diffuse", network=network, **QUICK)


@pytest.mark.full
def test_a_yaml_file_gives_arguments_to_own_parts(python):
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text(
        "# @package _global_\n"
        "model: {_target_: torch.nn.Linear, bias: false}\n"
        "optimizer: {_target_: torch.optim.AdamW, weight_decay: 0.5}\n"
    )
    settings = [f"{key}={value}" for key, value in QUICK.items()]
    python("-m", "pipeline.train", "--config-dir=conf", "experiment=mine", "hydra.run.dir=run", *settings)
    config = RunFolder("run").read_config()
    assert config.model.arguments == {"bias": False}
    assert config.optimizer.arguments == {"weight_decay": 0.5}
    assert set(pipeline.load("run").model.own_state) == {"weight"}
