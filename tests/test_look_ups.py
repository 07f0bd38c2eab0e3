"""Grids, tables and hashes are traced as PyTorch computes them, and every form of a graph agrees."""

import itertools
import sys
from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
import torch
from helpers import in_full, random_pairs
from runners import ROW, RUNNERS, run_c
from torch import nn
from torch.nn.functional import embedding, embedding_bag, grid_sample

import pipeline
from pipeline.errors import Uncapturable
from pipeline.exporting import export_run
from pipeline.exports.writing import export
from pipeline.frameworks import arrays, traced
from pipeline.frameworks.capture import capture
from pipeline.frameworks.host import on_host
from pipeline.frameworks.pytorch import NeuralBSDF
from pipeline.frameworks.tables import tables_of
from pipeline.gltf_export.aims import Aims
from pipeline.model.encoding import DIRECTIONS, Encoding
from pipeline.model.graph import parse_graph
from pipeline.model.lobes import KNOTS, Lobe, Mixture
from pipeline.run_folder import RunFolder
from pipeline.training_engines import table_steps

RANDOM = torch.Generator().manual_seed(0)
TABLE = torch.randn(37, 3, generator=RANDOM)
IMAGE = torch.randn(2, 3, 5, 7, generator=RANDOM)
VOLUME = torch.randn(1, 2, 3, 4, 5, generator=RANDOM)
SHUFFLE = torch.randperm(37, generator=RANDOM)
PRIMES = torch.tensor([1, 2654435761, 805459861])


def cells(x, count=1000):
    """Whole numbers of either sign."""
    return (x * count).floor().long()


def hashed(x):
    i, j, k = (cells(x[:, :3]) * PRIMES).unbind(-1)
    return i ^ j ^ k


def mixed(x):
    """A step of SplitMix64, which overflows all the time."""
    z = cells(x[:, 0]) * 0x3C6EF372FE94F82B
    z ^= z >> 30
    z |= 5
    z *= -0x40A7B892E31B1A47
    z <<= 1
    z >>= 2
    z &= -3
    return z ^ (z << 27)


def sampled(mode, padding, align_corners):
    def function(x):
        grid = x[:, :4].view(-1, 2, 1, 2).transpose(0, 1) * 2.5
        return grid_sample(IMAGE, grid, mode, padding, align_corners).permute(2, 0, 1, 3)

    return function


def written_into(x):
    index = torch.zeros_like(x[:, :2], dtype=torch.long)
    index[:, 1] = x[:, 0].abs() * 9
    return TABLE[torch.cat([index, cells(x[:, 1:2], 9)], dim=1)]


OF_WHOLE_NUMBERS = {
    "hash, by a prime": lambda x: embedding(hashed(x) % 37, TABLE),
    "hash, by a mask": lambda x: TABLE[hashed(x) & 31] + TABLE[hashed(x) % 16],
    "hash in 32 bits": lambda x: TABLE[(cells(x).int() * 1664525 * 22695477 >> 7) % 37],
    "bytes": lambda x: (cells(x) * 77).to(torch.uint8) / 255,
    "overflow": lambda x: TABLE[mixed(x) % 37],
    "inverted": lambda x: TABLE[~cells(x, 9)],
    "divisions": lambda x: torch.cat([cells(x) // 7, cells(x).div(7, rounding_mode="trunc"), cells(x).fmod(7)], 1) / 99,
    "computed divisor": lambda x: TABLE[cells(x) % (32 >> (x[:, :1].abs() * 3).long())],
    "limits": lambda x: TABLE[cells(x, 40).clamp(2, 36)] + TABLE[cells(x, 9).abs().maximum(torch.tensor(3))],
    "choice": lambda x: TABLE[torch.where(x > 0, cells(x, 9), 5)],
    "large comparison": lambda x: ((hashed(x) + 1 > hashed(x)) & (cells(x, 2)[:, 0] != 0)).float()[:, None],
    "powers": lambda x: (2 ** cells(x.abs(), 3) + cells(x, 3) ** 2).float(),
    "sum": lambda x: TABLE[(cells(x[:, :2].abs(), 3) * torch.tensor([1, 6])).sum(1)],
    "table of indices": lambda x: TABLE[SHUFFLE[SHUFFLE[cells(x, 9)]]],
    "written into": written_into,
}
FUNCTIONS = OF_WHOLE_NUMBERS | {
    **{
        f"grid_sample {options}": sampled(*options)
        for options in itertools.product(("bilinear", "nearest"), ("zeros", "border", "reflection"), (False, True))
    },
    "volume": lambda x: grid_sample(VOLUME, x[None, :, None, None, :3], align_corners=False).transpose(0, 2),
    "one texel": lambda x: grid_sample(IMAGE[:1, :, :1, :1], x[None, :, None, :2], "bilinear", "reflection", True)[
        0
    ].transpose(0, 1),
    "rows and columns": lambda x: IMAGE[1, :, cells(x[:, 0], 3), cells(x[:, 1], 4)].T,
    "indices apart": lambda x: IMAGE[cells(x[:, 0], 1), :, cells(x[:, 1], 3)],
    "constant beside computed": lambda x: IMAGE[torch.arange(2), cells(x[:, :2], 1)],
    "index_select": lambda x: IMAGE.index_select(-1, cells(x[:, 0].abs(), 4)).movedim(-1, 0),
    "gather": lambda x: TABLE.gather(0, cells(x[:, :2].abs(), 20)),
    "weighted bags": lambda x: embedding_bag(
        cells(x.abs(), 20).view(-1, 3), TABLE, mode="sum", per_sample_weights=x.view(-1, 3)
    ).view(-1, 6),
    "mean of a bag": lambda x: embedding_bag(cells(x.abs(), 20), TABLE),
    "take": lambda x: TABLE.take(cells(x, 50)),
    "own values": lambda x: x.view(-1, 3, 2).gather(1, cells(x[:, None, :2].abs(), 1.9)),
    "own row": lambda x: x.view(-1, 3, 2)[torch.arange(len(x)), cells(x[:, 0], 1.9)],
    "rounding": lambda x: torch.cat([(x * 4).round(), x.ceil(), x.trunc(), x.frac(), x.sign(), x % 0.3, x // 0.3], 1),
    "exact powers of two": lambda x: (2 ** (x * 15).floor()).long() % 7 + (1024 * 0.5 ** (x * 5).floor()).long() % 7,
    "exp2": lambda x: (x * 3).exp2() + (x.abs() + 1).log2(),
    "products": lambda x: x.view(-1, 3, 2).prod(-1) + torch.linalg.cross(x[:, :3], x[:, 3:]) + x.amax(1, True),
    "truths": lambda x: x.masked_fill((x > 0.5) | ~(x > -0.5) ^ (x == 0), 2.0),
}


class Applied(nn.Module):
    def __init__(self, *functions):
        super().__init__()
        torch.manual_seed(0)
        self.functions = functions
        self.layer = nn.Linear(self.encoded(torch.zeros(2, 6)).shape[1], 3)

    def encoded(self, x):
        return torch.cat([function(x).flatten(1).float() for function in self.functions], dim=1)

    def forward(self, x):
        return self.layer(self.encoded(x))


def model_of(module):
    return capture(module, Encoding(DIRECTIONS), torch.rand(16, 6))


def in_drjit(model, x):
    memory = mi.Float(model.flat_weights())

    def run(first, second):
        return traced.run(model.graph, model.flat_weights(), [*first, *second], memory)

    return on_host(run, x[:, :3], x[:, 3:])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_operator_is_traced_and_runs_in_each_framework(name):
    module = Applied(FUNCTIONS[name])
    model = model_of(module)
    x = torch.rand(200, 6, generator=torch.Generator().manual_seed(1)) * 3 - 1.5
    x[:8, 5] = torch.arange(-4, 4) / 8  # Some of these lie halfway, where rounding must go to the even side.
    expected = module(x).detach().numpy()

    model.graph.check()
    found = {
        "PyTorch": NeuralBSDF(model).outputs(x.T, None).T.detach(),
        "NumPy": np.transpose(arrays.run(model.graph, model.flat_weights(), list(x.numpy().T))),
    }
    if name in OF_WHOLE_NUMBERS:  # The others add nothing that Dr.Jit does in a way of its own.
        found["Dr.Jit"] = in_drjit(model, x.numpy())
    for framework, values in found.items():
        np.testing.assert_allclose(values, expected, rtol=1e-4, atol=1e-4, err_msg=framework)


def saved(module):
    mixture = Mixture((Lobe("cosine", False, weights=(1.0,) * 2 * KNOTS),), (0.5, 0.5, 0.5))
    model = model_of(module).replace(mixture=mixture, material={"name": "hashes", "fingerprint": None})
    model.save("model.safetensors")
    return model, RunFolder.finished(Path("model.safetensors").absolute())


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it runs the system's C compiler")
@pytest.mark.parametrize("form", ["onnx", "prepared", in_full("plain"), in_full("many")])
def test_c_and_onnx_compute_whole_numbers_as_pytorch_does(form):
    module = Applied(*OF_WHOLE_NUMBERS.values(), lambda x: TABLE[cells(x[:, 3:], 9)])  # The last reads by wo.
    model, folder = saved(module)
    rows = np.zeros((64, ROW), np.float32)
    rows[:, :6] = np.hstack([w * np.sign(w[:, 2:]) for w in random_pairs(64)])
    expected = (module(torch.tensor(rows[:, :6])).detach().numpy() - 2).astype(float)

    if form == "onnx":
        found = RUNNERS["onnx"](model, export(folder, "onnx", Path("out").absolute()), rows)
    else:
        found = run_c(model, export(folder, "c", Path("out").absolute()), rows, form, flags=["-O0"])
    np.testing.assert_allclose(found[:, :3], np.exp(expected) * rows[:, 5:6], rtol=1e-4)


@pytest.mark.parametrize("target", ["glsl", "hlsl", "wgsl", "web", "three", "gltf"])
def test_a_shader_names_the_operation_that_it_cannot_hold(target):
    _, folder = saved(Applied(FUNCTIONS["take"]))
    with pytest.raises(pipeline.PipelineError, match="operation look_up"):
        export_run(folder, target, Path("out").absolute(), "neural", Aims(networks="all"))
    assert not Path("out").exists()


def test_a_table_is_stored_once_and_no_index_leaves_it():
    model = model_of(Applied(lambda x: embedding(cells(x[:, 0], 9), TABLE) + embedding(cells(x[:, 1], 9), TABLE)))
    assert len(model.graph.tables) == 1
    wild = np.float32([[np.nan, -1e30, 0, 0, 0, 0], [np.inf, 1e9, 0, 0, 0, 0]])
    at_the_ends = np.float32([[0] * 6, [4.01] * 6])
    expected = np.transpose(arrays.run(model.graph, model.flat_weights(), list(at_the_ends.T)))
    np.testing.assert_allclose(in_drjit(model, wild), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (sampled("bicubic", "zeros", False), "bicubic"),
        (lambda x: cells(x) // -3, "torch.floor_divide"),
        (lambda x: PRIMES[cells(x, 1)], "table of integers"),
    ],
)
def test_what_is_not_traced_is_named(function, words):
    with pytest.raises(Uncapturable, match=words):
        model_of(Applied(function))


@pytest.mark.parametrize(
    "nodes",
    [
        [["look_up", [0], 0]],
        [["truncate", [0], None], ["take", [1], [0, 0, 0]]],
        [["truncate", [0], None], ["take", [0, 1], [0, 0, 1]]],
        [["whole", [], [0.5]], ["look_up", [1], 0]],
        [["whole", [], [2**63]], ["look_up", [1], 0]],
    ],
)
def test_a_stored_graph_that_mixes_its_types_is_refused(nodes):
    parse_graph(1, [(4, 3)], [["truncate", [0], None], ["look_up", [1], 0]])
    with pytest.raises(ValueError, match=r"type|fit|whole"):
        parse_graph(1, [(4, 3)], nodes)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(9, 4)
        self.grid = nn.Parameter(torch.rand(1, 4, 8, 8))
        self.offset = nn.Linear(6, 2)
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        blurred = nn.functional.avg_pool2d(self.grid, 2)
        of_grid = grid_sample(blurred, self.offset(x)[None, :, None, [1, 0]], align_corners=False)[0, :, :, 0].T
        return of_grid[:, :3] + self.layer(self.embedding(cells(x[:, 0], 9)))[:, [2, 1, 0]]


def test_tables_are_told_from_layers_whose_results_are_indexed():
    module = Mixed()
    assert set(tables_of(module, torch.rand(8, 6))) == {module.grid, module.embedding.weight}


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_tables_steps_are_pytorchs_adagrad(is_sparse):
    ours, theirs = (TABLE.clone().requires_grad_() for _ in range(2))
    (squares,) = table_steps.initial_squares([ours], batch_size=1)
    adagrad = torch.optim.Adagrad([theirs], 0.3, initial_accumulator_value=float(squares[0, 0]), eps=0)
    for rows in torch.randint(30, (5, 20), generator=torch.Generator().manual_seed(0)):
        (gradient,) = torch.autograd.grad(embedding(rows, ours, sparse=is_sparse).square().sum(), ours)
        table_steps.descend(ours.detach(), squares, gradient, torch.tensor(0.3))
        adagrad.zero_grad()
        theirs[rows].square().sum().backward()
        adagrad.step()
    torch.testing.assert_close(ours, theirs)
    assert not torch.equal(ours, TABLE)
