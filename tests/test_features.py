import numpy as np
import torch
from helpers import seeded
from hypothesis import example, given
from hypothesis import strategies as st

from pipeline.frameworks.host import on_host
from pipeline.frameworks.pytorch import TORCH
from pipeline.frameworks.traced import DRJIT
from pipeline.model.encoding import Encoding, Support
from pipeline.model.features import FEATURES

components = st.one_of(st.sampled_from([0.0, 1.0, -1.0, 1e-20, 1e-7]), st.floats(-1, 1))
vectors = st.tuples(components, components, components).filter(lambda v: np.linalg.norm(v) > 1e-3)
etas = st.sampled_from([1.0, 1.5, 1 / 1.33])


def encoded(wi, wo, eta):
    """All features and the scale, from PyTorch and from Dr.Jit."""
    wi, wo = ((np.array([v, v]) / np.linalg.norm(v)).astype(np.float32) for v in (wi, wo))
    encoding = Encoding(tuple(FEATURES), support=Support(True, True, True, True, eta))
    inputs, scale = encoding.encode(TORCH, torch.from_numpy(wi).T, torch.from_numpy(wo).T)

    def traced(wi, wo):
        inputs, scale = encoding.encode(DRJIT, wi, wo)
        return (*inputs, scale)

    return torch.stack([*inputs, scale]).numpy(), np.stack(on_host(traced, wi, wo))


@seeded(300)
@given(vectors, vectors, etas)
@example((0, 0, 1), (0, 0, -1), 1.0)
@example((1, 0, 0), (-1, 0, 0), 1.5)
@example((0, 0, 1), (0, 0, 1), 1.5)
@example((0, 1, 0), (0, 1, 0), 1.0)
def test_features_are_finite_and_small_for_any_directions(wi, wo, eta):
    for values in encoded(wi, wo, eta):
        assert (np.abs(values) <= 4).all()


@seeded(200)
@given(st.integers(0, 2**32), etas)
def test_features_agree_between_drjit_and_pytorch(seed, eta):
    np.testing.assert_allclose(*encoded(*np.random.default_rng(seed).normal(size=(2, 3)), eta), atol=1e-3)


def test_the_half_vector_of_snells_law_is_the_normal():
    wi, wo = (0.6, 0, 0.8), (-0.4, 0, -np.sqrt(0.84))
    for pair in ((wi, wo), (wo, wi)):
        features = dict(zip(FEATURES, encoded(*pair, 1.5)[0][:, 0], strict=False))
        assert abs(features["h_x"]) < 1e-6
        assert features["transmitted"] == 1
