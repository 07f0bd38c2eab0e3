"""The latents from which a patch starts: what rays from straight above find at each texel.

Its channels are the surface's normal, the mean direction in which it sees the sky, its colour, the principal
components of its gloss and its shadows, and the three heights of `Relief`. All but the heights are then learned.
"""

from typing import NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np
from PIL import Image

from pipeline import spherical
from pipeline.baking.projection import Projection
from pipeline.frameworks.host import on_host, to_device
from pipeline.model.latent_relief import HEIGHTS, HIGHEST, Relief
from pipeline.model.latent_texture import Grid
from pipeline.references.geometry.patch import Patch
from pipeline.references.geometry.periodic import PeriodicScene

DETAIL = 0.5  # See `Relief`.
BLURRED_FOOTPRINT = 0.25  # of the tile
NORMALS = 2
SPREAD = 0.5  # the standard deviation of a channel, as an input of the network
CHANNEL_RANGE = 2.0  # on each side of zero, which leaves room to learn in
# The sky is looked for in rings of directions with these cosines.
SKY_COSINES = (0.85, 0.55, 0.3)
SKY_AZIMUTHS = 8
OFF_CENTRE = (3e-5, 2e-5)  # A mesh may have a vertex or a seam at a texel's very centre, where a ray can slip through.
TEXELS_PER_LAUNCH = 2**18


class TexelFindings(NamedTuple):
    """What is found at each texel, as images [rows, columns, numbers]."""

    heights: np.ndarray  # the top, the underside and the ground
    normal: np.ndarray  # its x and y
    colour: np.ndarray  # the root of f away from any highlight
    gloss: np.ndarray  # the logarithm of f at the highlight
    sky: np.ndarray  # 1 for each direction in which the sky is seen; and last, 1 where a ray meets anything


def _sky_directions() -> np.ndarray:
    count = len(SKY_COSINES) * SKY_AZIMUTHS
    turns = np.arange(count) / SKY_AZIMUTHS + np.arange(count) // SKY_AZIMUTHS / count
    return spherical.from_angles(np.repeat(SKY_COSINES, SKY_AZIMUTHS), 2 * np.pi * turns)


def _heights(geometry: PeriodicScene, first: "mi.SurfaceInteraction3f", down: "mi.Vector3f") -> list["mi.Float"]:
    second, _ = geometry.intersect(first.spawn_ray(down), first.is_valid())
    third, _ = geometry.intersect(second.spawn_ray(down), second.is_valid())
    top = dr.select(first.is_valid(), first.p.z, geometry.bottom)
    # A mere sheet is too thin to be found by marching, so it counts as solid all the way down.
    has_underside = second.is_valid() & (dr.dot(second.sh_frame.n, down) > 0)
    ground = dr.select(third.is_valid(), third.p.z, geometry.bottom)
    return [top, dr.select(has_underside, second.p.z, top), dr.select(has_underside, ground, top)]


def _sky_seen(geometry: PeriodicScene, hit: "mi.SurfaceInteraction3f") -> list["mi.Float"]:
    """Return 1 for each of `_sky_directions` in which the sky is seen. One loop does all, so it compiles quickly."""
    directions = to_device(_sky_directions())
    count = dr.width(directions)

    def look(index: "mi.UInt32", bits: "mi.UInt32") -> tuple["mi.UInt32", "mi.UInt32"]:
        is_open = geometry.escapes(hit.spawn_ray(dr.gather(mi.Vector3f, directions, index)), hit.is_valid())
        return index + 1, bits | dr.select(is_open | ~hit.is_valid(), mi.UInt32(1) << index, 0)

    _, bits = dr.while_loop((mi.UInt32(0), mi.UInt32(0)), lambda index, _: index < count, look)
    return [mi.Float(bits >> index & 1) for index in range(count)]


def _survey_at(geometry: PeriodicScene, uv: "mi.Point2f") -> tuple:
    up = mi.Vector3f(0, 0, 1)
    hit, _ = geometry.intersect(geometry.ray_through(uv, up))
    is_hit = hit.is_valid()
    normal = dr.select(is_hit, dr.mulsign(hit.sh_frame.n, hit.sh_frame.n.z), up)

    def bsdf(wi: "mi.Vector3f", wo: "mi.Vector3f") -> "mi.Color3f":
        seen = mi.SurfaceInteraction3f(hit)
        seen.wi = dr.mulsign(wi, mi.Vector3f(1, 1, hit.wi.z))
        return dr.maximum(
            hit.bsdf().eval(mi.BSDFContext(), seen, dr.mulsign(wo, mi.Vector3f(1, 1, hit.wi.z)), is_hit), 0
        )

    colour = dr.sqrt(bsdf(up, mi.Vector3f(0.8, 0, 0.6)))
    gloss = dr.log(bsdf(mi.Vector3f(0.6, 0, 0.8), mi.Vector3f(-0.6, 0, 0.8)) + 0.03)
    sky = [*_sky_seen(geometry, hit), dr.select(is_hit, 1.0, 0.0)]
    return _heights(geometry, hit, -up), normal.xy, colour, gloss, sky


def survey(patch: Patch, grid: Grid) -> TexelFindings:
    """Look at the centre of each texel of level 0."""
    u, v = np.meshgrid((np.arange(grid.width) + 0.5) / grid.width, (np.arange(grid.height) + 0.5) / grid.height)
    places = np.column_stack([u.ravel(), v.ravel()]) + OFF_CENTRE
    bands = np.array_split(places, -(-len(places) // TEXELS_PER_LAUNCH))
    found = [on_host(lambda uv: _survey_at(patch.geometry, uv), band) for band in bands]
    images = (np.concatenate(parts).reshape(grid.height, grid.width, -1) for parts in zip(*found, strict=True))
    return TexelFindings(*map(np.nan_to_num, images))


def _in_all_levels(image: np.ndarray, grid: Grid, stays_sharp: bool = False) -> np.ndarray:
    """Return [all levels' texels, numbers]. Each level is blurred over the footprint for which it is read.

    Heights stay sharp, since a march needs their edges, until that footprint is a good part of the tile.
    """
    spectrum = np.fft.rfft2(image, axes=(0, 1))
    along_v = np.fft.fftfreq(grid.height)[:, None, None]
    along_u = np.fft.rfftfreq(grid.width)[:, None]
    levels = [image]
    for level, (width, height) in enumerate(grid.sizes[1:], start=1):
        # Shrinking it blurs it over one of its own texels, and a box does the rest.
        footprint = 2.0 ** (level / DETAIL)
        if stays_sharp:
            footprint *= min(footprint / (BLURRED_FOOTPRINT * grid.width), 1)
        box = np.sqrt(max(footprint**2 - 4.0**level, 0))
        blurred = np.fft.irfft2(
            spectrum * np.sinc(along_u * box) * np.sinc(along_v * box), image.shape[:2], axes=(0, 1)
        )
        planes = (Image.fromarray(plane) for plane in np.moveaxis(blurred, 2, 0).astype(np.float32))
        levels.append(np.dstack([np.array(plane.resize((width, height), Image.Resampling.BOX)) for plane in planes]))
    return np.concatenate([level.reshape(-1, image.shape[2]) for level in levels], dtype=np.float32)


def describe_relief(patch: Patch, grid: Grid) -> np.ndarray:
    """Return all that a survey finds, as [all levels' texels, numbers]."""
    return _in_all_levels(np.dstack(survey(patch, grid)), grid)


def _components(rows: np.ndarray, count: int) -> np.ndarray:
    """Return the first principal components [N, count]. A weak one stays weak, so that its noise is not blown up."""
    studied = rows[:: max(len(rows) // 2**14, 1)].astype(float)
    projection = Projection.principal(studied, max(count, 1))
    gains = np.linalg.norm(projection.matrix, axis=0)
    strength = np.sqrt(gains[0] / np.maximum(gains, 1e-9)).clip(max=1)
    return (SPREAD * projection(rows) * strength)[:, :count]


def bake_relief(patch: Patch, grid: Grid, channels: int) -> Relief:
    """Return the patch's first latents, with `channels` bytes for each texel of the grid."""
    found = survey(patch, grid)
    bent_normal = spherical.normalized(found.sky[..., :-1] @ _sky_directions() + [0, 0, 1])[..., :2]
    normal_count = min(NORMALS, channels // 4 - 1)
    normals = np.dstack([found.normal, bent_normal])[..., : 2 * normal_count]

    free = channels - 2 * normal_count - HEIGHTS
    colours = min(free, 3)
    values = np.hstack(
        [
            _in_all_levels(np.dstack([normals, found.normal]), grid)[:, : 2 * normal_count],
            _components(_in_all_levels(np.dstack([found.colour, found.gloss * 0.1]), grid), colours),
            _components(_in_all_levels(found.sky, grid), free - colours),
        ]
    )
    reach = np.repeat([1.0, CHANNEL_RANGE], [2 * normal_count, free])

    low = float(found.heights.min())
    high = float(found.heights.max())
    heights = (_in_all_levels(found.heights, grid, stays_sharp=True) - low) / max(high - low, 1e-9)
    fractions = np.hstack([(values + reach) / (2 * reach), heights])
    reach = np.pad(reach, (0, HEIGHTS), constant_values=1)
    return Relief(
        grid,
        texels=np.rint(HIGHEST * fractions.clip(0, 1)).astype(np.uint8),
        scale=tuple((2 * reach / HIGHEST).tolist()),
        offset=tuple((-reach).tolist()),
        normal="map" if normal_count else None,
        normals=max(normal_count, 1),
        height_range=(low, high),
        detail=DETAIL,
    )
