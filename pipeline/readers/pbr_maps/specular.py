"""The specular workflow, which stores a diffuse and a specular colour, in the terms of `principled`.

Each texel keeps its diffuse colour and its head-on reflectance. One that reflects 5% or less is a dielectric.
"""

import numpy as np
from PIL import Image

from pipeline.model.gamut import decode_srgb
from pipeline.readers.pbr_maps.images import MapImage

DIELECTRIC_REFLECTANCE = 0.04  # of `principled` at normal incidence, with its default `specular` of 0.5
MAX_DIELECTRIC_REFLECTANCE = 0.05
MIN_METAL_REFLECTANCE = 0.3


def _brightness(image: MapImage) -> np.ndarray:
    """The largest linear channel at each of the image's sampled texels."""
    stored = image.color_sample.max(axis=1)
    return stored if image.is_float else decode_srgb(stored)


def shows_metal(diffuse: MapImage, specular: MapImage) -> bool:
    """Whether the specular map holds the colour of a metal: it is bright somewhere, and the diffuse map is dark there.

    Other maps of that name only scale a highlight, and would turn wood into metal if they were read as a colour.
    """
    reflectance = _brightness(specular)
    is_bright = reflectance > MIN_METAL_REFLECTANCE
    if is_bright.mean() < 0.001:
        return False
    return bool(np.median(_brightness(diffuse)[is_bright] / reflectance[is_bright]) < 0.15)


def is_default_reflectance(specular: MapImage) -> bool:
    """Whether nearly all of a specular map says what `principled` assumes: a colour of 4%, or a level of one half."""
    is_default_color = np.abs(_brightness(specular) - DIELECTRIC_REFLECTANCE) < 0.015
    is_default_level = np.abs(specular.color_sample - 0.5).max(axis=1) < 0.1
    return bool(max(is_default_color.mean(), is_default_level.mean()) > 0.95)


def _resized(values: np.ndarray, height: int, width: int) -> np.ndarray:
    if values.shape[:2] == (height, width):
        return values
    planes = [Image.fromarray(np.ascontiguousarray(plane)) for plane in np.moveaxis(values, 2, 0)]
    return np.dstack([np.asarray(plane.resize((width, height), Image.Resampling.BILINEAR)) for plane in planes])


def to_metallic_workflow(diffuse: np.ndarray, specular: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The base colour [height, width, 3] and metallic [height, width, 1] that give these two linear colours.

    With the dielectric fraction k = 1 - metallic, `principled` has diffuse = k·base and
    specular = 0.04·k + (1 - k)·base.
    """
    height = max(diffuse.shape[0], specular.shape[0])
    width = max(diffuse.shape[1], specular.shape[1])
    diffuse = _resized(diffuse, height, width)
    specular = _resized(specular, height, width)

    # Eliminating the base colour leaves 0.04·k² - (diffuse + specular)·k + diffuse = 0. Take its smaller root.
    mean_diffuse = diffuse.mean(axis=2, keepdims=True)
    mean_specular = specular.mean(axis=2, keepdims=True)
    total = mean_diffuse + mean_specular
    discriminant = np.maximum(total**2 - 4 * DIELECTRIC_REFLECTANCE * mean_diffuse, 0)
    dielectric = 2 * mean_diffuse / np.maximum(total + np.sqrt(discriminant), 1e-9)
    is_dielectric = mean_specular <= MAX_DIELECTRIC_REFLECTANCE
    dielectric = np.where(is_dielectric, 1, np.minimum(dielectric, 1))

    # The sum of the two equations gives the base colour.
    base_color = np.where(is_dielectric, diffuse, diffuse + specular - DIELECTRIC_REFLECTANCE * dielectric)
    return np.clip(base_color, np.minimum(diffuse, 0), 1), 1 - dielectric
