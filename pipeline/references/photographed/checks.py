"""Finding photographs that do not agree with the maps that all of them gave."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from pipeline.references.photographed.capture import MISSING, Capture
from pipeline.references.photographed.plain_maps import PlainMaps, Survey, Surveyor

log = logging.getLogger(__name__)

MOST_LEFT_OUT = 1 / 4  # of the photographs. If more have faults, the model that showed those is not to be trusted.
MOST_NAMED = 20

MIRRORS = {"x": (-1, 1), "y": (1, -1), "x and y": (-1, -1)}
LATTICE_SIDE = 32
FLIPPED_ERROR = 0.4  # A lamp is flipped if that leaves under this much of the squared error.
FLIPPED_MISFIT = 0.25  # All lamps are, if that lowers the logarithm of the squared error by this much.
NOTABLE_ERROR = 0.01  # of the root of a radiance. A photograph that is within this agrees with the maps.
DARK_FRACTION = 1 / 25  # A picture is dark if it has under this much of the usual light, and of what is expected.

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


def dark_among(seen: np.ndarray, expected: np.ndarray | float = np.inf) -> dict[int, str]:
    """Given each picture's light [photos], name those that would teach the network that the material is black."""
    is_dark = seen < DARK_FRACTION * np.minimum(expected, np.median(seen))
    return dict.fromkeys(np.flatnonzero(is_dark).tolist(), "is almost black, as if its lamp was off")


def _dark_pictures(capture: Capture, maps: PlainMaps) -> dict[int, str]:
    texels = capture.spread_texels(LATTICE_SIDE).ravel()
    photos = range(len(capture))
    pixels = capture.pixels_at(photos, texels)
    is_valid = pixels[..., 3:] != MISSING
    rendered = maps.rendered(capture, photos, texels)
    seen, expected = ((colours[..., :3] * is_valid).sum(axis=(1, 2)) for colours in (pixels, rendered))
    return dark_among(seen, expected)


def _edge_spectra(colours: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Return the spectra [photos, 2, ...] of the pictures' slopes, each scaled to a length of 1."""
    roots = _roots(colours)
    slopes = np.stack([roots[:, 1:, 1:] - roots[:, :-1, 1:], roots[:, 1:, 1:] - roots[:, 1:, :-1]], axis=1)
    slopes *= (is_valid[:, 1:, 1:] & is_valid[:, :-1, 1:] & is_valid[:, 1:, :-1])[:, None]
    slopes /= np.sqrt(np.square(slopes).sum(axis=(1, 2, 3), keepdims=True)) + 1e-6
    return np.fft.rfft2(slopes, roots.shape[1:])


def misalignments(photographs: np.ndarray, renders: np.ndarray, is_valid: np.ndarray) -> dict[int, list[int]]:
    """Compare the edges of pictures [photos, height, width, 3], where they are valid.

    Return how far to the right and down each photograph lies, if that shift suits its render clearly better than none.
    """
    seen, fit = (_edge_spectra(colours, is_valid) for colours in (photographs, renders))
    reach = int(LARGEST_SHIFT * min(is_valid.shape[1:]))
    shifts = np.arange(-reach, reach + 1)

    found = {}
    for photo, correlation in enumerate(np.fft.irfft2((seen * fit.conj()).sum(axis=1), is_valid.shape[1:])):
        nearby = correlation[np.ix_(shifts, shifts)]
        down, right = shifts[list(np.unravel_index(nearby.argmax(), nearby.shape))].tolist()
        is_far = max(abs(right), abs(down)) > 1  # A low lamp moves the edges of shadows by a pixel.
        if is_far and float(nearby.max()) > max(float(correlation[0, 0]) + SHIFTED_CORRELATION, LEAST_CORRELATION):
            found[photo] = [right, down]
    return found


def _shifted_pictures(capture: Capture, maps: PlainMaps, photos: Sequence[int]) -> dict[int, str]:
    side = min(CROP_SIDE, capture.height, capture.width)
    if side < LEAST_SIDE:
        return {}
    centre = np.median(np.divmod(capture.spread_texels(LATTICE_SIDE).ravel(), capture.width), axis=1).astype(int)
    top, left = np.clip(centre - side // 2, 0, np.subtract((capture.height, capture.width), side))
    texels = (top + np.arange(side))[:, None] * capture.width + left + np.arange(side)

    pixels = capture.pixels_at(photos, texels)
    rendered = np.minimum(maps.rendered(capture, photos, texels), pixels[..., :3].max())
    return {
        photos[index]: f"does not line up: it is {right:+d} texels to the right and {down:+d} down"
        for index, (right, down) in misalignments(pixels, rendered, pixels[..., 3] != MISSING).items()
    }


def faulty_photographs(capture: Capture, maps: PlainMaps) -> dict[int, str]:
    """Return what is wrong with each photograph that has a fault, as the rest of a sentence."""
    faults: dict[int, str] = {}
    if capture.directions is not None:  # Its pictures are only lists of a table's rows.
        return faults
    for first in range(0, len(capture), BLOCK):
        photos = range(first, min(first + BLOCK, len(capture)))
        # A flipped lamp also moves the shading, so that finding wins.
        faults |= _shifted_pictures(capture, maps, photos) | _flipped_lamps(capture, maps, photos)
    return dict(sorted((faults | _dark_pictures(capture, maps)).items()))


def left_out(names: Sequence[str], faults: Mapping[int, str]) -> list[int]:
    """Name the photographs that have faults, and return those to leave out."""
    if not faults:
        return []
    are_few = len(faults) <= MOST_LEFT_OUT * len(names)
    named = [f"{names[photo]} {fault}." for photo, fault in faults.items()][:MOST_NAMED]
    fate = "are left out" if are_few else "are too many to leave out, so the fit will be poor"
    log.warning(f"{len(faults)} of the photographs disagree with the others, and {fate}. {' '.join(named)}")
    return list(faults) if are_few else []


def flipped_axes(surveyor: Surveyor, survey: Survey) -> str | None:
    """Name the axes along which all places fit far better flipped, if any. Only near lamps can show that."""
    if not surveyor.capture.has_near_lamps:
        return None
    misfits = {axes: surveyor.afresh([survey.strength], mirror).misfit for axes, mirror in MIRRORS.items()}
    best = min(misfits, key=misfits.__getitem__)
    return best if misfits[best] < survey.misfit - FLIPPED_MISFIT else None
