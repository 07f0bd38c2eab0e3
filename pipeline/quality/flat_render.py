"""A picture of a patch as flat maps would show it. On a plane light bounces only once, so no integrator is needed."""

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.frameworks.host import new_sampler, to_host
from pipeline.references.surface import Surface

MAX_SPP = 64


def render_flat(scene: "mi.Scene", surface: Surface, spp: int) -> np.ndarray:
    """Return [height, width, 3] of a scene with only distant lamps and a plane at z = 0, given its material."""
    sensor = scene.sensors()[0]
    width, height = sensor.film().size()
    pixel = dr.arange(mi.UInt32, width * height)
    total = np.zeros((height * width, 3))
    passes = min(spp, MAX_SPP)
    for seed in range(passes):
        sampler = new_sampler(seed, width * height)
        place = (mi.Point2f(pixel % width, pixel // width) + sampler.next_2d()) / mi.ScalarPoint2f(width, height)
        ray, _ = sensor.sample_ray(0, 0, place, mi.Point2f(0))
        hit = scene.ray_intersect(ray)

        radiance = mi.Color3f(0)
        for emitter in scene.emitters():
            lamp, weight = emitter.sample_direction(hit, sampler.next_2d())
            radiance += weight * surface.at(*hit.uv).using(sampler).raw(-ray.d, lamp.d)
        dr.eval(radiance)
        total += to_host(radiance, width * height)
    return (total / passes).reshape(height, width, 3).astype(np.float32)
