"""The BSDF flags by which Mitsuba learns what a model's components do."""

import mitsuba as mi

from pipeline.model.model_file import Model
from pipeline.model.scatterer import components

NEEDS_DIFFERENTIALS = 0x20000  # a BSDF flag that Mitsuba's Python bindings leave out


def _sides(front: bool, back: bool) -> int:
    return +mi.BSDFFlags.FrontSide * front | +mi.BSDFFlags.BackSide * back


def _flags_of(model: Model, component: str) -> int:
    flags = mi.BSDFFlags
    if model.delta and component in model.delta.kinds:
        by_kind = {
            "mirror": +flags.DeltaReflection,
            "refraction": +flags.DeltaTransmission | +flags.NonSymmetric,
            "null": +flags.Null,
        }
        return by_kind[component] | _sides(*model.delta.faces)

    assert model.mixture
    support = model.encoding.support
    is_diffuse = all(lobe.kind == "cosine" for lobe in model.mixture.lobes)
    anisotropy = 0 if model.encoding.is_isotropic else +flags.Anisotropic
    if component == "reflection":
        kind = flags.DiffuseReflection if is_diffuse else flags.GlossyReflection
        return +kind | anisotropy | _sides(support.reflects_front, support.reflects_back)
    kind = flags.DiffuseTransmission if is_diffuse else flags.GlossyTransmission
    asymmetry = 0 if support.eta == 1 else +flags.NonSymmetric
    return +kind | anisotropy | asymmetry | _sides(support.transmits_front, support.transmits_back)


def component_flags(model: Model, is_spatially_varying: bool, needs_differentials: bool) -> list[int]:
    """Return the flags of each of the model's components."""
    common = +mi.BSDFFlags.SpatiallyVarying * is_spatially_varying | NEEDS_DIFFERENTIALS * needs_differentials
    return [_flags_of(model, component) | common for component in components(model)]
