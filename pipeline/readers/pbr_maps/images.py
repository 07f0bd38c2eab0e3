"""A decoded image, which answers questions about its channels."""

import hashlib
from functools import cached_property

import numpy as np

from pipeline.references.textured.image_files import as_fractions, decode

SAMPLE_TEXELS = 2**14
TOLERANCE = 0.02  # values this close count as equal, since JPEG moves them by a few steps of 255


def is_close(values: np.ndarray, other: np.ndarray | float) -> bool:
    """Tell whether two images are equal, but for noise and a few stray texels."""
    return bool(np.mean(np.abs(values - other) > 2 * TOLERANCE) < 0.005)


class MapImage:
    """One decoded image. `pixels` is [height, width, channels], in the type that the file stores."""

    def __init__(self, content: bytes, where: str) -> None:
        self.where = where
        self.digest = hashlib.sha256(content).hexdigest()
        self.pixels = np.atleast_3d(decode(content, where))
        self.channels = self.pixels.shape[2]
        self.is_float = self.pixels.dtype.kind == "f"
        self.has_alpha = self.channels in (2, 4)

    @cached_property
    def sample(self) -> np.ndarray:
        """Fractions [texels, channels] at scattered places, which are the same places in an image of any size."""
        height, width = self.pixels.shape[:2]
        u, v = np.random.default_rng(0).random((2, SAMPLE_TEXELS))
        return as_fractions(self.pixels[(v * height).astype(int), (u * width).astype(int)])

    @property
    def color_sample(self) -> np.ndarray:
        """The same without alpha, as [texels, 3]."""
        return self.sample[:, :3] if self.channels >= 3 else self.sample[:, [0, 0, 0]]

    @property
    def is_grey(self) -> bool:
        return is_close(self.color_sample, self.color_sample[:, :1])

    @property
    def is_black(self) -> bool:
        color = self.pixels[..., :3] if self.channels >= 3 else self.pixels[..., :1]
        return bool(as_fractions(color.max(keepdims=True)).item() < TOLERANCE)

    @cached_property
    def uses_alpha(self) -> bool:
        """Whether alpha says anything: programs that have nothing to put there fill it with 1, or with 0."""
        if not self.has_alpha:
            return False
        alpha = self.pixels[..., -1]
        lowest, highest = as_fractions(np.array([alpha.min(), alpha.max()]))
        return bool(lowest < 1 - TOLERANCE and highest > 0)
