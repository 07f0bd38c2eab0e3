"""Small textures and sets of maps, and the settings that fit them quickly."""

import mitsuba as mi
import numpy as np
from PIL import Image

QUICK = {"steps": 1500, "batch_size": 1024, "quiet": True}


def bitmap(values, **more):
    return {"type": "bitmap", "data": mi.TensorXf(np.atleast_3d(values).astype(np.float32)), "raw": True, **more}


def noise(height, width, channels, low=0.0, high=1.0, seed=0):
    return np.random.default_rng(seed).uniform(low, high, (height, width, channels))


def write_set(folder, size=32):
    """Glossy metal and rough paint meet at sharp edges, under a rippled normal map."""
    y, x = np.mgrid[:size, :size]
    is_metal, ripple = (x // 4 + y // 8) % 2, 2 * np.pi * 4 / size
    normal = np.dstack([0.25 * np.cos(ripple * (x + y)), -0.25 * np.cos(ripple * (x + y)), np.ones((size, size))])
    maps = {
        "Color": noise(size, size, 3, 0.3, 0.9),
        "Roughness": 0.7 - 0.4 * is_metal,
        "Metalness": is_metal,
        "NormalGL": 0.5 + 0.5 * normal / np.linalg.norm(normal, axis=2, keepdims=True),
    }
    folder.mkdir(exist_ok=True)
    for name, values in maps.items():
        Image.fromarray(np.uint8(np.rint(255 * values))).save(folder / f"Patch_1K_{name}.png")
    return folder
