import json
import shutil
import sys
from pathlib import Path

import mitsuba as mi
import numpy as np
import own_parts
import pytest
import torch
from bsdf_checks import passes_chi2
from helpers import ROOT, events, in_full, interrupted, random_pairs, same_weights, values_of
from torch import nn

import pipeline
from pipeline.errors import Uncapturable
from pipeline.frameworks.capture import capture
from pipeline.frameworks.pytorch import NeuralBSDF
from pipeline.model.encoding import DIRECTIONS, Encoding

TRAIN = ("train", "bsdf=gold", "steps=300", "log_interval=100", "threads=1")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arguments", "inputs"),
    [("Siren", {"omega": 4}, "features"), in_full("FourierResidual", {"width": 16}, "directions")],
)
def test_a_network_trains_resumes_and_renders_without_its_file(name, arguments, inputs, command, monkeypatch):
    shutil.copy(ROOT / "tests/own_parts.py", mine := Path(f"my_{inputs}.py"))
    extras = [f"+model.{key}={value}" for key, value in arguments.items()]
    output = command(
        *TRAIN, f"+model._target_={mine.stem}.{name}", *extras, f"model.inputs={inputs}", "hydra.run.dir=whole"
    )
    assert "cannot run your own network" in output
    assert len(events("whole").Scalars("quality/validation_smape")) == 3

    monkeypatch.setattr(sys, "path", list(sys.path))
    settings = {"steps": 300, "log_interval": 100, "threads": 1, "model": arguments | {"inputs": inputs}}
    interrupted(monkeypatch, "gold", network=f"{mine.stem}.{name}", out="cut", **settings)
    del sys.modules[mine.stem]  # as in a new process
    assert "from step 100" in command("train", "resume=cut")
    assert same_weights(Path("whole"), Path("cut"))

    mine.unlink()
    del sys.modules[mine.stem]
    module = pipeline.load("whole", network=lambda *sizes: getattr(own_parts, name)(*sizes, **arguments))
    pipeline.register()
    bsdf = mi.load_dict({"type": "neural", "filename": "whole"})
    wi, wo = random_pairs(4096)
    np.testing.assert_allclose(values_of(bsdf, wi, wo), module(wi, wo).detach(), rtol=1e-4, atol=1e-7)
    assert passes_chi2(bsdf, 50, cell_samples=24)
    assert "SMAPE" in command("evaluate", "run=whole")


@pytest.mark.full
def test_a_network_beyond_the_graph_is_told_and_still_resumes(monkeypatch):
    settings = {"network": own_parts.Sorting, "steps": 60, "log_interval": 20}
    whole = pipeline.fit("diffuse", **settings)
    log = (whole.directory / "train.log").read_text("utf-8")
    assert log.index("torch.sort") < log.index("loss")
    interrupted(monkeypatch, "diffuse", out="cut", **settings)
    assert same_weights(whole.directory, pipeline.fit(resume="cut").directory)
    assert whole.evaluate()["smape"] == whole.summary["quality"]["smape"]
    with pytest.raises(pipeline.PipelineError, match=r"torch\.sort"):
        whole.render()


@pytest.mark.slow
@pytest.mark.parametrize(
    "make", [lambda w: torch.optim.AdamW(w, 3e-3), lambda w: torch.optim.RMSprop(w, 1e-3, momentum=0.9)]
)
def test_an_own_loss_and_optimizer_resume_exactly(make, monkeypatch):
    settings = {"loss": own_parts.huber, "optimizer": make, "steps": 200, "log_interval": 50}
    whole = pipeline.fit("gold", **settings)
    losses = [point.value for point in events(whole.directory).Scalars("loss/train")]
    assert losses[-1] < losses[0] / 2
    interrupted(monkeypatch, "gold", out="cut", **settings)
    with pytest.raises(pipeline.PipelineError, match="Pass it again"):
        pipeline.fit(resume="cut")
    assert same_weights(whole.directory, pipeline.fit(resume="cut", optimizer=make).directory)


@pytest.mark.full
def test_own_parts_sweep_from_hydra(command):
    own = ("loss=own_parts.huber", "+optimizer._target_=torch.optim.AdamW", "+optimizer.weight_decay=0,0.5")
    command("train", "-m", *own, "steps=20", "optimizer.lr=0.01", "hydra.sweep.dir=sweep")
    assert not same_weights(*sorted(Path("sweep").glob("[01]_*")))
    assert "weight_decay" in command("report", "runs=sweep")


@pytest.mark.slow
def test_compiled_own_parts_follow_eager(graph_compiler):
    settings = {"network": own_parts.Siren, "loss": own_parts.huber, "optimizer": "adam", "steps": 30}
    eager, compiled = (pipeline.fit("gold", engine=engine, **settings).summary for engine in ("eager", "compiled"))
    assert (compiled["engine"], compiled["recompiles"]) == ("compiled", 0)
    assert compiled["loss"] == pytest.approx(eager["loss"], rel=1e-3)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"network": lambda inputs, outputs: nn.Linear(inputs, 4)}, r"gives \[N, 4\]"),
        ({"network": lambda inputs, outputs: nn.Linear(2, outputs)}, "The network fails"),
        ({"network": nn.Linear(3, 3)}, "Give its class"),
        ({"network": "no_such_module.Net"}, "cannot be imported"),
        ({"network": own_parts.Siren, "engine": "fused"}, "cannot run your own network"),
        ({"network": own_parts.Siren, "model": {"depth": 2}}, "Leave that setting out"),
        ({"loss": lambda p, t: (p - t).abs()}, "must give one number"),
        ({"optimizer": lambda weights: None}, "The optimizer fails"),
    ],
)
def test_mistakes_are_named(settings, words):
    with pytest.raises(pipeline.PipelineError, match=words):
        pipeline.fit("diffuse", steps=2, **settings)


@pytest.mark.slow
def test_a_stored_run_never_causes_an_import(command):
    Path("loud.py").write_text("from own_parts import Siren\nopen('imported', 'w')")
    command("train", "steps=5", "+model._target_=loud.Siren", "hydra.run.dir=run")
    Path("imported").unlink()
    del sys.modules["loud"]  # as in a new process
    command("evaluate", "run=run")
    assert json.loads(Path("run/evaluation.json").read_text())["smape"] > 0
    assert not Path("imported").exists()


class Around(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.first, self.function = nn.Linear(6, 8), function
        self.last = nn.Linear(function(torch.ones(2, 8)).shape[1], 3)

    def forward(self, x):
        return self.last(self.function(self.first(x)))


def captured(function):
    torch.manual_seed(0)
    module = Around(function).eval()
    return module, capture(module, Encoding(DIRECTIONS), torch.randn(64, 6))


ACTIVATIONS = "ReLU LeakyReLU PReLU ELU SELU CELU GELU SiLU Mish Softplus Sigmoid Tanh Hardswish ReLU6 Softsign GLU"
FUNCTIONS = {name: getattr(nn, name)() for name in ACTIVATIONS.split()} | {
    "layer norm": nn.LayerNorm(8),
    "rms norm": nn.RMSNorm(8),
    "batch norm": nn.BatchNorm1d(8),
    "in place": nn.Sequential(nn.Linear(8, 8), nn.ReLU(inplace=True), nn.Dropout()),
    "weight norm": nn.utils.parametrizations.weight_norm(nn.Linear(8, 8)),
    "slices": lambda x: x[:, :4] * x[..., 4:] + x[:, ::2].flip(-1),
    "octaves": lambda x: (x[..., None] * 2 ** torch.arange(3.0)).sin().flatten(1),
    "gabor": lambda x: torch.exp(-(x**2)) * torch.cos(3 * x),
    "stack": lambda x: torch.stack(x.chunk(2, 1), -1).sum(-1),
    "normalize": lambda x: nn.functional.normalize(x, dim=-1),
    "softmax": lambda x: x.softmax(-1),
    "where": lambda x: torch.where(x > 0.1, x.abs().sqrt(), x.clamp(-0.5, 0)),
    "frames": lambda x: torch.einsum("nij,nj->ni", x[:, :6].view(-1, 3, 2), x[:, 6:]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_what_the_field_uses_is_captured(name):
    module, model = captured(FUNCTIONS[name])
    x = 2 * torch.randn(200, 6)
    torch.testing.assert_close(NeuralBSDF(model).outputs(x.T, None).T, module(x), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x.cumsum(1), "torch.cumsum"),
        (lambda x: x - x.mean(0), "rest of its batch"),
        (lambda x: x if x.sum() > 0 else -x, "reads a tensor's value"),
        (lambda x: x + torch.randn_like(x), "random"),
    ],
)
def test_what_is_not_captured_is_named(function, words):
    with pytest.raises(Uncapturable, match=words):
        captured(function)
