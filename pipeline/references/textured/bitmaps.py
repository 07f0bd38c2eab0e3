"""The texels of a loaded bitmap texture. Mitsuba keeps those of an 8-bit image as bytes, often in sRGB."""

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.model.gamut import decode_srgb

SRGB_BYTES = np.arange(256, dtype=np.float32) / 255
LINEAR_OF_SRGB = decode_srgb(SRGB_BYTES)


def _values_of_bytes(parameters: "mi.SceneParameters", key: str) -> np.ndarray:
    """Return the linear value [256] of each byte. Mitsuba does not say if it is sRGB, so a texel is looked up."""
    texture = parameters.properties[key][2]
    stored = np.asarray(parameters[key])[..., 0]
    height, width = stored.shape

    # The two encodings differ most at middle grey.
    row, column = np.unravel_index(np.abs(np.arange(256) - 128).astype(np.uint8)[stored].argmin(), stored.shape)
    to_uv = np.array(parameters[key.removesuffix("data") + "to_uv"].matrix, float).reshape(3, 3)
    u, v, _ = np.linalg.pinv(to_uv) @ [(column + 0.5) / width, (row + 0.5) / height, 1]
    si = dr.zeros(mi.SurfaceInteraction3f)
    si.uv = mi.Point2f(dr.opaque(mi.Float, u), dr.opaque(mi.Float, v))
    found = float(np.ravel(texture.eval(si)[0])[0])

    byte = stored[row, column]
    is_srgb = abs(found - LINEAR_OF_SRGB[byte]) < abs(found - SRGB_BYTES[byte])
    return LINEAR_OF_SRGB if is_srgb else SRGB_BYTES


def linear_texels(parameters: "mi.SceneParameters", key: str) -> np.ndarray:
    """Return the bitmap whose `data` has this key, as linear floats [height, width, channels]."""
    stored = np.asarray(parameters[key])
    if stored.dtype == np.uint8:
        return _values_of_bytes(parameters, key)[stored]
    return stored.astype(np.float32, copy=False)


def stored_like(parameters: "mi.SceneParameters", key: str, texels: np.ndarray) -> "mi.TensorXf":
    """Return linear texels [height, width, channels] in the type and the encoding of the bitmap at this key."""
    tensor = parameters[key]
    dtype = np.asarray(tensor).dtype
    if dtype == np.uint8:
        values = _values_of_bytes(parameters, key)
        texels = np.searchsorted((values[1:] + values[:-1]) / 2, texels)
    return type(tensor)(np.ascontiguousarray(texels, dtype))
