"""Finding photographs that do not agree with the maps that all of them gave."""

from collections.abc import Sequence

import numpy as np

from pipeline.references.photographed.capture import MISSING, Capture
from pipeline.references.photographed.plain_maps import PlainMaps, Survey, Surveyor

MIRRORS = {"x": (-1, 1), "y": (1, -1), "x and y": (-1, -1)}
LATTICE_SIDE = 32
FLIPPED_ERROR = 0.4  # A lamp is flipped if that leaves under this much of the squared error.
FLIPPED_MISFIT = 0.25  # All lamps are, if that lowers the logarithm of the squared error by this much.
NOTABLE_ERROR = 0.01  # of the root of a radiance. A photograph that is within this agrees with the maps.

CROP_SIDE = 128  # of the square in which pictures are lined up
LEAST_SIDE = 16
LARGEST_SHIFT = 0.25  # of that
SHIFTED_CORRELATION = 0.15  # A picture is shifted if that adds this much to the correlation of its edges,
LEAST_CORRELATION = 0.4  # and brings it to this.
BLOCK = 64  # photographs at a time


def _roots(colours: np.ndarray) -> np.ndarray:
    return np.sqrt(colours[..., :3].mean(axis=-1))


def _errors(pixels: np.ndarray, rendered: np.ndarray) -> np.ndarray:
    """Return each photograph's mean squared error, at the gain that suits it best."""
    counts = pixels[..., 3] == 0
    seen, fit = (_roots(colours) * counts for colours in (pixels, rendered))
    factor = (seen * fit).sum(axis=1) / (np.square(fit).sum(axis=1) + 1e-12)
    return np.square(seen - factor[:, None] * fit).sum(axis=1) / np.maximum(counts.sum(axis=1), 1)


def _flipped_lamps(capture: Capture, maps: PlainMaps, photos: Sequence[int]) -> dict[int, str]:
    texels = capture.spread_texels(LATTICE_SIDE).ravel()
    pixels = capture.pixels_at(photos, texels)
    as_given, *flipped = (
        _errors(pixels, maps.rendered(capture, photos, texels, x)) for x in ((1, 1), *MIRRORS.values())
    )
    is_flipped = (np.min(flipped, axis=0) < FLIPPED_ERROR * as_given) & (as_given > NOTABLE_ERROR**2)
    axes = np.array(list(MIRRORS))[np.argmin(flipped, axis=0)]
    return {
        photos[i]: f"fits far better with its lamp's {axes[i]} flipped" for i in np.flatnonzero(is_flipped).tolist()
    }


def _edge_spectra(colours: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Return the spectra [photos, 2, ...] of the pictures' slopes, each scaled to a length of 1."""
    roots = _roots(colours)
    slopes = np.stack([roots[:, 1:, 1:] - roots[:, :-1, 1:], roots[:, 1:, 1:] - roots[:, 1:, :-1]], axis=1)
    slopes *= (is_valid[:, 1:, 1:] & is_valid[:, :-1, 1:] & is_valid[:, 1:, :-1])[:, None]
    slopes /= np.sqrt(np.square(slopes).sum(axis=(1, 2, 3), keepdims=True)) + 1e-6
    return np.fft.rfft2(slopes, roots.shape[1:])


def _shifted_pictures(capture: Capture, maps: PlainMaps, photos: Sequence[int]) -> dict[int, str]:
    side = min(CROP_SIDE, capture.height, capture.width)
    if side < LEAST_SIDE:
        return {}
    centre = np.median(np.divmod(capture.spread_texels(LATTICE_SIDE).ravel(), capture.width), axis=1).astype(int)
    top, left = np.clip(centre - side // 2, 0, np.subtract((capture.height, capture.width), side))
    texels = (top + np.arange(side))[:, None] * capture.width + left + np.arange(side)

    pixels = capture.pixels_at(photos, texels)
    rendered = np.minimum(maps.rendered(capture, photos, texels), pixels[..., :3].max())
    seen, fit = (_edge_spectra(colours, pixels[..., 3] != MISSING) for colours in (pixels, rendered))
    shifts = np.arange(-int(LARGEST_SHIFT * side), int(LARGEST_SHIFT * side) + 1)
    correlations = np.fft.irfft2((seen * fit.conj()).sum(axis=1), (side, side))

    faults = {}
    for photo, correlation in zip(photos, correlations, strict=True):
        nearby = correlation[np.ix_(shifts, shifts)]
        down, right = shifts[list(np.unravel_index(nearby.argmax(), nearby.shape))]
        is_far = max(abs(down), abs(right)) > 1  # A low lamp moves the edges of shadows by a pixel.
        if is_far and nearby.max() > max(correlation[0, 0] + SHIFTED_CORRELATION, LEAST_CORRELATION):
            faults[photo] = f"does not line up: it is {right:+d} texels to the right and {down:+d} down"
    return faults


def faulty_photographs(capture: Capture, maps: PlainMaps) -> dict[int, str]:
    """Return what is wrong with each photograph that has a fault, as the rest of a sentence."""
    faults: dict[int, str] = {}
    if capture.directions is not None:  # Its pictures are only lists of a table's rows.
        return faults
    for first in range(0, len(capture), BLOCK):
        photos = range(first, min(first + BLOCK, len(capture)))
        # A flipped lamp also moves the shading, so that finding wins.
        faults |= _shifted_pictures(capture, maps, photos) | _flipped_lamps(capture, maps, photos)
    return dict(sorted(faults.items()))


def flipped_axes(surveyor: Surveyor, survey: Survey) -> str | None:
    """Name the axes along which all places fit far better flipped, if any. Only near lamps can show that."""
    if not surveyor.capture.has_near_lamps:
        return None
    misfits = {axes: surveyor.afresh([survey.strength], mirror).misfit for axes, mirror in MIRRORS.items()}
    best = min(misfits, key=misfits.__getitem__)
    return best if misfits[best] < survey.misfit - FLIPPED_MISFIT else None
