"""Turning a set of maps into a patch of real geometry, by its height map."""

import logging
from typing import Any

import mitsuba as mi
import numpy as np
from PIL import Image

from pipeline import spherical
from pipeline.readers.descriptions import dictionary
from pipeline.readers.pbr_maps.kinds import GREEN
from pipeline.references.geometry.patch import RESOLUTION
from pipeline.references.geometry.tile import Tile

log = logging.getLogger(__name__)


def _with_y_along_v(material: dict[str, Any]) -> dict[str, Any]:
    """In a tile, y points to the image's bottom, and a normal map's green to its top."""
    if "normalmap" in material:
        normals = np.array(material["normalmap"]["data"])
        normals[..., GREEN] = 1 - normals[..., GREEN]
        return material | {"normalmap": material["normalmap"] | {"data": mi.TensorXf(normals)}}
    return material | {"bsdf": _with_y_along_v(material["bsdf"])} if "bsdf" in material else material


def displaced(material: dict[str, Any], heights: np.ndarray, depth: float) -> Tile:
    """Return a sheet of this material. The whole range of `heights` [rows, columns] becomes `depth`, about z = 0."""
    rows, columns = heights.shape
    if rows != columns:
        log.warning(
            f"The height map is {columns} × {rows}, and a tile is square. It is stretched to fit, with its slopes."
        )
    heights = np.asarray(Image.fromarray(heights).resize((RESOLUTION, RESOLUTION), Image.Resampling.BOX))
    z = depth * (heights - heights.mean()) / max(float(np.ptp(heights)), 1e-12)
    slope_x, slope_y = ((np.roll(z, -1, axis) - np.roll(z, 1, axis)) * (RESOLUTION / 2) for axis in (1, 0))

    # A vertex lies at each texel's centre. One more row and column join the sheet to its neighbours.
    x, y = np.meshgrid(*[(np.arange(RESOLUTION + 1) + 0.5) / RESOLUTION] * 2)
    z, slope_x, slope_y = (np.pad(values, (0, 1), "wrap") for values in (z, slope_x, slope_y))
    normals = np.stack([-slope_x, -slope_y, np.ones_like(z)], axis=-1)
    index = np.arange(z.size, dtype=np.uint32).reshape(z.shape)
    a, b, c, d = index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]
    faces = np.stack([a, b, c, a, c, d], axis=-1)

    mesh = mi.Mesh("relief", z.size, faces.size // 3, has_vertex_normals=True, has_vertex_texcoords=True)
    mesh.set_bsdf(dictionary.instantiate(_with_y_along_v(material)))
    parameters = mi.traverse(mesh)
    parameters["vertex_positions"] = np.stack([x, y, z], axis=-1).astype(np.float32).ravel()
    parameters["vertex_texcoords"] = np.stack([x, y], axis=-1).astype(np.float32).ravel()
    parameters["faces"] = faces.ravel()
    parameters.update()
    # That update has made normals of its own, which do not know the neighbours.
    parameters["vertex_normals"] = spherical.normalized(normals).astype(np.float32).ravel()
    parameters.update()
    return Tile.of([mesh])
