"""Choosing a material's domain and its source. This is the one place that asks which kind a material is."""

from pipeline.config import TrainConfig
from pipeline.domains.base import Domain
from pipeline.domains.patch import PatchDomain
from pipeline.domains.texture import TextureDomain
from pipeline.domains.uniform import UniformDomain
from pipeline.errors import PipelineError
from pipeline.materials.material import Material
from pipeline.model.encoding import Encoding
from pipeline.references.geometry.patch import Patch
from pipeline.sampling.all_directions import AllDirections
from pipeline.sampling.patch import PatchSource
from pipeline.sampling.slice import Slice
from pipeline.sampling.source import Source
from pipeline.sampling.table import Table
from pipeline.sampling.walks import Walks


def domain_of(material: Material, config: TrainConfig) -> Domain:
    """Return what the material varies over."""
    if material.variety:
        return material.variety
    if material.traits.textured:
        kind = PatchDomain if isinstance(material.surface.reference, Patch) else TextureDomain
        return kind(material, config.texture)
    return UniformDomain(material.surface)


def source_of(material: Material, config: TrainConfig) -> Source:
    """Return the source that a run with these settings trains on."""
    domain = domain_of(material, config)
    rows = material.table
    if config.workload != "slice":
        if rows:
            return Table(material, rows, config.sampling.held_out)
        if isinstance(domain, PatchDomain):
            return PatchSource(material, domain, config)
        kind = AllDirections if material.surface.reference.can_estimate else Walks
        return kind(material, domain, config)

    if not domain.is_one_point:
        raise PipelineError("experiment=slice needs one uniform material. sampling.uv=[u,v] picks a texture's point.")
    if not material.surface.reference.can_estimate:
        raise PipelineError("experiment=slice needs a material that can be asked at any direction, and not a table.")
    return Slice(material)


def workload_of(encoding: Encoding | None) -> str:
    """Return the setting `workload` that a network with this encoding was trained with."""
    return "slice" if encoding and encoding.output == "linear" else "full"


def source_for(material: Material, encoding: Encoding | None) -> Source:
    """Return the source for a network whose settings are not at hand."""
    return source_of(material, TrainConfig(workload=workload_of(encoding)))
