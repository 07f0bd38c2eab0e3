"""A new kind of latents needs its own class, and one entry in `KINDS_OF_LATENTS`. All else follows from those."""

import sys
from dataclasses import dataclass
from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
from helpers import interaction, random_pairs
from runners import ROW, run_c
from stored_models import COLOUR, stored

import pipeline
from pipeline.exports.writing import export
from pipeline.frameworks import arrays
from pipeline.frameworks.host import on_host
from pipeline.model import model_file
from pipeline.model.encoding import Encoding
from pipeline.model.graph import Graph
from pipeline.model.head import Head
from pipeline.model.latent_codes import Codes
from pipeline.model.latent_family import Family
from pipeline.model.latents import UNIFORM, Latents
from pipeline.model.lobes import Lobe, Mixture
from pipeline.model.model_file import Model, read_model
from pipeline.model.ops import NUMPY
from pipeline.model.parameters import Parameter, Range, Role
from pipeline.run_folder import RunFolder

COUNT = 64
AGE = 0.7
PAINTS = {"matt": np.float32([0.1]), "gloss": np.float32([0.9])}


@dataclass(frozen=True)
class Stripes(Latents):
    """Painted stripes that fade with age. No real kind mixes these three roles."""

    kind = "stripes"
    frequency: float
    count = 2

    def parameters(self):
        return (
            Parameter("uv", 2, Role.UV, "the place"),
            Parameter("age", 1, Role.VALUE, "from 0 to 1", default=(0.0,), range=Range("age", (0.0,), (1.0,), False)),
            Parameter("code", 1, Role.CODE, "the paint", named_values=PAINTS),
        )

    def at(self, ops, point, fetch):
        u, v, age, paint = point
        return [ops.sin(self.frequency * u + v) * (1 - age), paint]

    def stored(self):
        return {"frequency": self.frequency}, {}

    @classmethod
    def parse(cls, entry, tensors):
        return cls(entry["frequency"])


@pytest.fixture
def path(monkeypatch):
    """A stored model with no hidden layer, whose logarithm of the BRDF is (first latent, second latent, their sum)."""
    monkeypatch.setitem(model_file.KINDS_OF_LATENTS, Stripes.kind, Stripes.parse)
    encoding = Encoding(("latent.0", "latent.1"), latents=Stripes(frequency=5.0))
    model = Model.of(encoding, Graph.mlp([2, 3]), np.float32([[1, 0, 1], [0, 1, 1], [2, 2, 2]]).ravel())
    mixture = Mixture((Lobe("cosine", False),), (0.5, 0.5, 0.5), Head((4, 6), (0.0,) * 30))
    model.replace(mixture=mixture, material={"name": "stripes", "fingerprint": None}).save("stripes.safetensors")
    return Path("stripes.safetensors").absolute()


@pytest.fixture
def queries():
    """wi, wo and uv, and the value that the model should have there, for gloss paint at AGE."""
    wi, wo = (np.abs(w).astype(np.float32) for w in random_pairs(COUNT))
    uv = np.random.default_rng(1).random((COUNT, 2), np.float32)
    stripe = np.sin(5 * uv[:, 0] + uv[:, 1]) * (1 - AGE)
    return wi, wo, uv, np.exp(np.column_stack([stripe, np.full(COUNT, 0.9), stripe + 0.9])) * wo[:, 2:]


def test_it_loads_and_runs_in_numpy(path, queries):
    wi, wo, uv, expected = queries
    model = read_model(path)
    assert model.encoding.latents == Stripes(5.0)
    latents = model.encoding.latents.at(NUMPY, [*uv.T, AGE, 0.9], arrays.fetching(model.encoding.latents))
    found = arrays.predict(model, *model.encoding.encode(NUMPY, wi.T, wo.T, latents), gains=())
    np.testing.assert_allclose(found.T, expected, rtol=1e-5)


def test_it_runs_in_pytorch(path, queries):
    wi, wo, uv, expected = queries
    net = pipeline.load(path)
    np.testing.assert_allclose(
        net(wi, wo, uv=uv, parameters={"age": AGE}, member="gloss").detach(), expected, rtol=1e-5
    )
    with pytest.raises(pipeline.PipelineError, match=r"uv=uv, parameters=\{key: values\}, member=name"):
        net(wi, wo, uv=uv)


def test_it_runs_in_the_plugin(path, queries):
    wi, wo, uv, expected = queries
    settings = read_model(path).encoding.latents.settings_at(np.array([0, 0, AGE, 0.9]))
    assert settings == {"age": AGE, "member": "gloss"}
    pipeline.register()
    bsdf = mi.load_dict({"type": "neural", "filename": str(path), **settings})
    assert set(mi.traverse(bsdf).keys()) == {"weights", "age", "code"}

    def evaluate(wi, wo, uv):
        si = interaction(wi)
        si.uv = uv
        return bsdf.eval(mi.BSDFContext(), si, wo)

    np.testing.assert_allclose(on_host(evaluate, wi, wo, uv), expected, rtol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="it runs the system's C compiler")
def test_it_runs_in_c(path, queries):
    wi, wo, uv, expected = queries
    rows = np.zeros((COUNT, ROW), np.float32)
    rows[:, :6] = np.hstack([wi, wo])
    rows[:, 9:11] = uv
    rows[:, 11:13] = AGE, list(PAINTS).index("gloss")
    header = export(RunFolder.finished(path), "c", Path("out").absolute())
    np.testing.assert_allclose(run_c(read_model(path), header, rows)[:, :3], expected, rtol=1e-5)


def test_each_kind_names_a_point_for_the_plugin():
    family, collection, texture = (
        read_model(stored(kind)).encoding.latents for kind in ("2-family", "2-collection", "2-textured")
    )
    assert family.settings_at(np.array([0.3, *COLOUR])) == {
        "roughness": 0.3,
        "base_color": {"type": "rgb", "value": COLOUR},
    }
    assert collection.settings_at(collection.parameters()[0].value_of("gold")) == {"member": "gold"}
    assert texture.settings_at(np.zeros(3)) == UNIFORM.settings_at(np.zeros(0)) == {}


def test_two_models_are_compared_at_the_points_that_they_share():
    wide = Family((Range("a", (0.0,), (1.0,), False),))
    narrow = Family((Range("a", (0.0,), (0.5,), False),))
    in_wide, in_narrow = wide.shared_points(narrow)
    np.testing.assert_allclose(in_narrow[:, 0] + 1, 2 * (in_wide[:, 0] + 1), atol=1e-6)

    first = Codes(("a", "b"), np.float32([[1], [2]]))
    second = Codes(("b", "c"), np.float32([[3], [4]]))
    np.testing.assert_array_equal(first.shared_points(second), [[[2]], [[3]]])
    assert [wide.shared_points(wide), wide.shared_points(first), UNIFORM.shared_points(wide)] == [None] * 3
