"""The material that a run's settings name: one, a family of it, or a collection."""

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
from pipeline.domains.base import Variety
from pipeline.domains.collection import Library
from pipeline.domains.family import Ranging
from pipeline.errors import PipelineError
from pipeline.materials.material import Material, file_of, load_material
from pipeline.readers.collection_folder import member_files
from pipeline.readers.maps import PRINCIPLED_KEYS
from pipeline.references.probe import PAIRS, Traits, probe

MAX_MEMBERS = 512


def _as_one(material: Material, variety: Variety, identity: Any, **changes: Any) -> Material:
    """Its traits are those that hold over the whole variety."""
    rng = np.random.default_rng(0)
    _, surface = variety.somewhere(mi.Float(np.sort(rng.random(PAIRS))), lambda: mi.Float(rng.random(PAIRS)))
    traits: Traits = probe(surface, material.name, may_be_noisy=False, may_vary=False)
    digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
    return dataclasses.replace(material, traits=traits, variety=variety, fingerprint=digest, **changes)


def _family(given: Any, config: TrainConfig) -> Material:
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
    family = Ranging(material.description, config.vary, config.sampling.uv)
    return _as_one(material, family, [material.fingerprint, family.latents.ranges])


def _collection(path: Path, files: list[Path], config: TrainConfig) -> Material:
    if len(files) > MAX_MEMBERS:
        raise PipelineError(f"{path} has {len(files):,} materials, and the limit for a collection is {MAX_MEMBERS}.")
    if twice := [stem for stem, count in Counter(file.stem for file in files).items() if count > 1]:
        raise PipelineError(f"{path} has two files named {twice[0]}, and members go by that name. Rename one.")
    members = {file.stem: load_material(file) for file in files}
    if textured := [name for name, member in members.items() if member.traits.textured]:
        raise PipelineError(f"{path}: {textured[0]} is textured, and a collection's members must be uniform.")
    library = Library(members, config.code_length)
    source: dict[str, Any] = {"type": "file", "path": str(path), "id": None, "parameters": {}}
    identity = [(name, member.fingerprint) for name, member in members.items()]
    is_native = all(member.is_native for member in members.values())
    return _as_one(members[files[0].stem], library, identity, name=path.name, source=source, is_native=is_native)


def material_for(config: TrainConfig, given: Any = None) -> Material:
    """`given` takes the place of `config.bsdf`."""
    given = config.bsdf if given is None else given
    path = file_of(given)
    settings = given if isinstance(given, Mapping) else {}
    if path and path.is_dir() and not settings.get("maps") and (files := member_files(path)):
        if keys := [key for key in settings if key in PRINCIPLED_KEYS]:
            raise PipelineError(f"bsdf.{keys[0]} applies to a folder of maps, and {path} is a collection.")
        if config.vary:
            raise PipelineError(f"vary applies to one material, and {path} is a collection.")
        return _collection(path, files, config)
    return _family(given, config) if config.vary else load_material(given, config.sampling.uv, config.allow_black)
