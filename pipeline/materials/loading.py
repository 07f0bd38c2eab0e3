"""The material that a run's settings name: a single one, a family of it, or a collection."""

import dataclasses
import hashlib
import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mitsuba as mi
import numpy as np

from pipeline.config import TrainConfig
from pipeline.domains.collection import CollectionDomain
from pipeline.domains.family import FamilyDomain
from pipeline.domains.variety import Variety
from pipeline.errors import PipelineError
from pipeline.lobe_fitting.delta_probe import require_one_refraction
from pipeline.materials.file_setting import file_of
from pipeline.materials.material import Material
from pipeline.materials.single import load_material
from pipeline.readers.collection_folder import member_files
from pipeline.readers.formats import listings_in
from pipeline.readers.pbr_maps.material import PRINCIPLED_KEYS
from pipeline.references.probing.probe import PAIRS, probe_surface, with_gamut

MAX_MEMBERS = 512
COMPARED_POINTS = 8  # of a family, whose smooth refraction must have one index


def _as_one(material: Material, variety: Variety, identity: object) -> Material:
    """Return the material that stands for a whole variety. Its traits are those that hold all over that."""
    rng = np.random.default_rng(0)
    points = variety.somewhere(mi.Float(np.sort(rng.random(PAIRS))), lambda: mi.Float(rng.random(PAIRS)))
    traits = probe_surface(points.surface, material.name, may_vary=False).traits
    digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
    is_builtin = points.surface.reference.is_builtin
    whole = dataclasses.replace(material, traits=traits, variety=variety, is_builtin=is_builtin, fingerprint=digest)

    if traits.has_delta:
        surfaces = {name: point.surface for name, point in variety.test_points(COMPARED_POINTS).items()}
        require_one_refraction(whole, surfaces)
    return whole


def _family(given: object, config: TrainConfig) -> Material:
    material = load_material(given, config.sampling.uv, may_be_black=True)
    if not material.description or not isinstance(material.fingerprint, str):
        raise PipelineError(
            "vary needs a material that has parameters: a preset, a dictionary, or an XML or YAML file."
        )
    if material.traits.textured:
        raise PipelineError(
            f"vary needs a uniform material, and {material.name} is textured. Give it numbers in place of its "
            "textures, vary those, and hand the textures to the plugin."
        )
    family = FamilyDomain(material.description, config.vary, config.sampling.uv, like=material.surface.reference)
    return _as_one(material, family, identity=[material.fingerprint, family.latents.ranges])


def _collection(path: Path, files: list[Path], config: TrainConfig) -> Material:
    if len(files) > MAX_MEMBERS:
        raise PipelineError(f"{path} has {len(files):,} materials, and the limit for a collection is {MAX_MEMBERS}.")
    if twice := [stem for stem, count in Counter(file.stem for file in files).items() if count > 1]:
        raise PipelineError(f"{path} has two files named {twice[0]}, and members go by that name. Rename one.")
    members = {file.stem: load_material(file) for file in files}
    if textured := [name for name, member in members.items() if member.traits.textured]:
        raise PipelineError(f"{path}: {textured[0]} is textured, and a collection's members must be uniform.")

    source: dict[str, Any] = {"type": "file", "path": str(path), "id": None, "parameters": {}}
    first = dataclasses.replace(members[files[0].stem], name=path.name, source=source)
    identity = [(name, member.fingerprint) for name, member in members.items()]
    whole = _as_one(first, CollectionDomain(members, config.code_length), identity)
    saturated = [member.surface for member in members.values() if member.traits.negative_share]
    return dataclasses.replace(whole, traits=with_gamut(whole.traits, saturated))


def material_for(config: TrainConfig, given: object = None) -> Material:
    """Load and probe the material of a run. `given` takes the place of `config.bsdf`."""
    if given is None:
        given = config.bsdf
    settings = given if isinstance(given, Mapping) else {}

    path = file_of(given)
    may_be_a_collection = path and path.is_dir() and not (settings.get("maps") or listings_in(path))
    if path and may_be_a_collection and (files := member_files(path)):
        if keys := [key for key in settings if key in (*PRINCIPLED_KEYS, "height")]:
            raise PipelineError(f"bsdf.{keys[0]} applies to a folder of maps, and {path} is a collection.")
        if config.vary:
            raise PipelineError(f"vary applies to one material, and {path} is a collection.")
        return _collection(path, files, config)
    if config.vary:
        return _family(given, config)
    return load_material(given, config.sampling.uv, config.allow_black)
