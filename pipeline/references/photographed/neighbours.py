"""What a texel's neighbours suggest for it, where its own pixels say little."""

import numpy as np

WIDER_WEIGHT = 3.0  # in texels that are certain: so much does each next wider neighbourhood count


def _halved(images: np.ndarray) -> np.ndarray:
    """Return the sums over blocks of 2 × 2, along the last two axes."""
    height, width = images.shape[-2:]
    even = np.pad(images, [(0, 0)] * (images.ndim - 2) + [(0, height % 2), (0, width % 2)])
    rows = even[..., ::2, :] + even[..., 1::2, :]
    return rows[..., ::2] + rows[..., 1::2]


def _box_sums(images: np.ndarray) -> np.ndarray:
    """Return the sums over 3 × 3 texels, along the last two axes."""
    rows = images.copy()
    rows[..., 1:, :] += images[..., :-1, :]
    rows[..., :-1, :] += images[..., 1:, :]
    sums = rows.copy()
    sums[..., 1:] += rows[..., :-1]
    sums[..., :-1] += rows[..., 1:]
    return sums


def _pulled_and_pushed(sums: np.ndarray, weights: np.ndarray, fallback: np.ndarray | float) -> np.ndarray:
    height, width = sums.shape[-2:]
    if height * width == 1:
        return (sums + 1e-3 * fallback) / (weights + 1e-3)
    wider = _pulled_and_pushed(_halved(sums) / 2, _halved(weights) / 2, fallback)
    wider = wider.repeat(2, axis=-2).repeat(2, axis=-1)[..., :height, :width]
    return (_box_sums(sums) + WIDER_WEIGHT * wider) / (_box_sums(weights) + WIDER_WEIGHT)


def neighbourhood_means(values: np.ndarray, certainty: np.ndarray, fallback: np.ndarray | float = 0.0) -> np.ndarray:
    """Return the mean of the values [..., height, width] around each texel, weighted by a certainty from 0 to 1.

    The less certain a texel's surroundings are, the further it reaches (pull-push, Gortler et al. 1996). Where nothing
    at all is certain, it is `fallback`.
    """
    return _pulled_and_pushed(values * certainty, certainty, fallback)
