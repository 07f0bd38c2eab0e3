"""What the tests of the `materialx` and the `gltf` plugin share."""

import numpy as np

from pipeline import spherical
from pipeline.readers.descriptions import dictionary


def load(kind, path, **properties):
    return dictionary.instantiate({"type": kind, "filename": str(path), **properties})


def front_queries(count=2048, low=0.0, high=1.0):
    """Return wi, wo and uv. Every other wo is near the mirror direction."""
    rng = np.random.default_rng(0)
    wi, wo = (spherical.cosine_hemisphere(rng.random((count, 2))) for _ in range(2))
    near_mirror = spherical.normalized(wi * [-1, -1, 1] + wo * 0.02 * 30 ** rng.random((count, 1)))
    wo[::2] = near_mirror[::2]
    return wi, wo, rng.uniform(low, high, (count, 2))


def smape(found, truth):
    return np.mean(2 * np.abs(found - truth) / (np.abs(found) + np.abs(truth) + 0.01))
