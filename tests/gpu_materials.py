"""One material for each kind of reference, loss and latents. Each function writes its files into the current folder.

The stand-in driver traces them all, and the `gpu` tests fit them all. A new kind belongs here, and in
TIMED_KINDS, whose commands scripts/gpu-check times.
"""

import json
import os
from pathlib import Path

import drjit as dr
import mitsuba as mi
import numpy as np
from captures import shadowed_stack
from materialx_files import image, node, open_pbr, write, write_image
from object_scenes import heap
from texture_sets import write_set
from tiles import ball_on_a_floor

import pipeline
from pipeline import spherical
from pipeline.runtime import using_variant

COAT = {"type": "roughdielectric", "distribution": "ggx", "alpha": 0.2}
GLOSSY = {"type": "roughplastic", "distribution": "ggx", "alpha": 0.25}


class Estimates(pipeline.Reference):
    def __init__(self):
        self.bsdf = mi.load_dict(GLOSSY)

    def estimate(self, si, wo, sampler):
        return self.bsdf.eval(mi.BSDFContext(), si, wo) * dr.select(sampler.next_1d() < 0.5, 2.0, 0.0)


class Rays(pipeline.Reference):
    def __init__(self):
        self.bsdf = mi.load_dict(GLOSSY)

    def scatter(self, si, sampler):
        sample, weight = self.bsdf.sample(mi.BSDFContext(), si, sampler.next_1d(), sampler.next_2d())
        return sample.wo, weight


def layered():
    return {"type": "layered", "coat": COAT, "optical_depth": 0.3, "albedo": 0.5, "base": {"type": "diffuse"}}


def materialx():
    write_image("paint.png")
    normal = node("normalmap", "vector3", in_=node("max", "vector3", in1=image("paint.png", "vector3"), in2=0.6))
    shader = open_pbr(base_color=image("paint.png", space="srgb_texture"), geometry_normal=normal, fuzz_weight=0.3)
    return {"type": "materialx", "filename": str(write("a.mtlx", shader))}


def gltf():
    write_image("paint.png")
    material = {
        "pbrMetallicRoughness": {"baseColorTexture": {"index": 0}, "roughnessFactor": 0.5},
        "extensions": {"KHR_materials_sheen": {"sheenColorFactor": [1, 1, 1], "sheenRoughnessFactor": 0.5}},
    }
    lists = {"materials": [material], "textures": [{"source": 0}], "images": [{"uri": "paint.png"}]}
    Path("a.gltf").write_text(json.dumps({"asset": {"version": "2.0"}, **lists}))
    return {"type": "gltf", "filename": "a.gltf"}


def maps():
    for seed, role in enumerate(("color", "roughness")):
        write_image(f"maps/a_{role}.png", seed=seed)
    return "maps"


def patch():
    return ball_on_a_floor(Path())


def photographs():
    folder = Path("photographs")
    return folder if folder.exists() else shadowed_stack(folder)  # Taking them needs rays, and reading them does not.


# For each, the function that makes it in the current variant, and its settings.
MATERIALS = {
    "estimates": (Estimates, {}),
    "rays": (Rays, {}),
    "layered": (layered, {}),
    "materialx": (materialx, {}),
    "gltf": (gltf, {}),
    "learned": (maps, {"texture.latents": "learned"}),
    "photographs": (photographs, {}),
    "patch": (patch, {"texture.resolution": 32}),
}
RAY_TRACED = ("patch",)  # The stand-in has no OptiX.


def write_table(folder, rows=2**17):
    """A glossy lobe over a matte base, at random directions."""
    rng = np.random.default_rng(0)
    wi, wo = (spherical.from_angles(rng.uniform(0.05, 1, rows), rng.uniform(0, 2 * np.pi, rows)) for _ in range(2))
    np.savez(folder / "table.npz", wi=wi, wo=wo, brdf=0.1 + 0.5 * spherical.normalized(wi + wo)[:, 2] ** 40)
    return folder / "table.npz"


def write_collection(folder):
    (folder / "members").mkdir()
    for alpha in (0.1, 0.2, 0.3, 0.4):
        (folder / f"members/rough_{alpha}.json").write_text(json.dumps(GLOSSY | {"alpha": alpha}))
    return folder / "members"


def write_object(folder):
    with using_variant("llvm_ad_rgb"):
        return heap(folder / "heap")["path"]


# For each, a function that writes its files into a folder, and returns the arguments of its default command.
TIMED_KINDS = {
    "uniform": lambda folder: ["bsdf=gold"],
    "texture": lambda folder: [f"bsdf.path={write_set(folder / 'maps', size=1024)}"],
    "layered": lambda folder: ["bsdf=car_paint"],
    "patch": lambda folder: ["bsdf=patch", f"bsdf.path={ball_on_a_floor(folder)['path']}"],
    "family": lambda folder: ["bsdf=gold", "vary.alpha=[0.05,0.5]"],
    "collection": lambda folder: [f"bsdf.path={write_collection(folder)}"],
    "photographs": lambda folder: [f"bsdf.path={shadowed_stack(folder / 'stack')}"],
    "object": lambda folder: ["bsdf=photos", f"bsdf.path={write_object(folder)}"],
    "table": lambda folder: [f"bsdf.path={write_table(folder)}"],
}
if measured := sorted(Path(os.environ.get("RGL_MATERIALS", os.devnull)).absolute().glob("*_rgb.bsdf")):
    TIMED_KINDS["measured"] = lambda folder: [f"bsdf.path={measured[0]}"]
