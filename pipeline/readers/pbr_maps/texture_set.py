"""The reader of a folder or zip of maps, with the keys of `principled` that are set beside it."""

import hashlib
from collections.abc import Mapping
from typing import Any

from pipeline.errors import PipelineError
from pipeline.readers.descriptions import dictionary
from pipeline.readers.descriptions.digest import digest_of
from pipeline.readers.formats import FileRequest
from pipeline.readers.pbr_maps.displacement import displaced
from pipeline.readers.pbr_maps.image_folder import ImageFolder
from pipeline.readers.pbr_maps.material import read_maps
from pipeline.readers.pbr_maps.names import IMAGE_SUFFIXES
from pipeline.references.base import Reference
from pipeline.references.geometry.patch import Patch
from pipeline.references.mitsuba_bsdf import MitsubaBsdf
from pipeline.runtime import require_ray_tracing


def clean_constants(given: Mapping[str, Any]) -> dict[str, Any]:
    """Check values for keys of `principled`, and return them as Mitsuba takes them."""
    for key, value in given.items():
        if isinstance(value, str) and value.lower().endswith(IMAGE_SUFFIXES):
            raise PipelineError(f"bsdf.{key} takes a number. Give it an image with +bsdf.maps.{key}={value}.")
    principled = dictionary.clean({"type": "principled", **given})
    return {key: principled[key] for key in given}


def read(request: FileRequest) -> Reference:
    folder = ImageFolder(request.path)
    description, digest = read_maps(folder, request.id, request.maps, request.constants, bool(request.height))
    if request.constants:
        of_constants = digest_of({"type": "principled", **request.constants})
        if of_constants is None:
            keys = ", ".join(request.constants)
            raise PipelineError(f"Beside a folder of maps, {keys} must be numbers or name files.")
        digest = hashlib.sha256(f"{digest} {of_constants}".encode()).hexdigest()
    if request.height:
        require_ray_tracing(request.label)
        heights = description.pop("heights")
        digest = hashlib.sha256(f"{digest} {request.height}".encode()).hexdigest()
        return Patch(displaced(description, heights, request.height), request.label, digest)
    return MitsubaBsdf(dictionary.instantiate(description), digest=digest, is_set_of_maps=True)
