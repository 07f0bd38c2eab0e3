"""The latents of a polished material's coarser levels, where a texel has room for the material's own textures.

A texel there holds the averaged textures, in the same channels as level 0 does, so the network starts from all that
ordinary MIP mapping knows. The channels that are left hold what that misses, such as how far the normals in the texel
stray. They are the principal components of the part of its probes that the averaged textures do not explain.
The components of the probes themselves would go to the glints, and leave too little for the colour.
"""

from collections.abc import Sequence
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.baking.projection import Projection

DEGREE = 4  # of the polynomial in each texture. The probes are logarithms, so the textures' effects nearly add up.
MOST_ROWS = 2**14
PEAK_NUMBERS = 3  # The first probe is at the very peak. It swings most, and says least about the rest of the lobe.


class BeyondTextures:
    """A map from a descriptor, which is `probed` numbers from probes and then the textures, to a texel's channels.

    Args:
        rows: The descriptors [N, numbers] of some coarse texels.
        of_textures: What puts the textures into the first channels, and leaves the others zero.
    """

    def __init__(self, rows: np.ndarray, probed: int, of_textures: Projection) -> None:
        self.probed = probed
        self.of_textures = of_textures
        self.used = int(of_textures.matrix.any(axis=0).sum())
        self.low = rows[:, probed:].min(axis=0).tolist()
        self.span = (np.ptp(rows[:, probed:], axis=0) + 1e-3).tolist()
        self.of_rest: Projection | None = None
        spare = of_textures.matrix.shape[1] - self.used
        if not (spare and probed):
            return

        # Explain the probes by the textures, and study what is left.
        rows = rows[:: len(rows) // MOST_ROWS + 1]
        probes = rows[:, PEAK_NUMBERS:probed]
        terms = np.column_stack(self._terms(np.clip, list(rows[:, probed:].T)))
        explained = np.linalg.lstsq(terms - terms.mean(axis=0), probes, rcond=1e-4)[0]
        rest = Projection.principal(probes - terms @ explained, spare)
        self.of_rest = Projection(np.vstack([rest.matrix, -explained @ rest.matrix]), rest.shift)

    def _terms(self, clip: Any, textures: Sequence[Any]) -> list[Any]:
        """Return the powers of each texture, which is first brought into the range from -1 to 1."""
        terms = []
        for texture, low, span in zip(textures, self.low, self.span, strict=True):
            x = clip(2 * (texture - low) / span - 1, -1, 1)
            terms += [x**power for power in range(1, DEGREE + 1)]
        return terms

    def traced(self, numbers: list["mi.Float"]) -> list["mi.Float"]:
        """Apply it in Dr.Jit."""
        textures = numbers[self.probed :]
        channels = self.of_textures.traced(textures)
        if self.of_rest:
            probes = numbers[PEAK_NUMBERS : self.probed]
            channels[self.used :] = self.of_rest.traced(probes + self._terms(dr.clip, textures))
        return channels
