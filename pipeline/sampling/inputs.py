"""Choosing the network's inputs for a material. `model/features.py` defines each.

Where the material has a symmetry, the inputs that could break it are left out, so the fit has it exactly.
"""

import dataclasses

from pipeline.model.encoding import DIRECTIONS, RUSINKIEWICZ, Encoding
from pipeline.model.features import OF_SHADOWS, about_normal, plain_name
from pipeline.model.latents import UNIFORM, Latents
from pipeline.references.base import Reference
from pipeline.references.lobes.plugin import lets_normals_face_away
from pipeline.references.probing.traits import Traits

ANGLES = ("cos_i", "cos_o", "cos_d", "log_cos_i", "log_cos_o", "log_sin2_h_6", "log_sin2_h_4", "log_sin2_h_2")
MICROFACET = ("cos_h", "schlick")
# Measured tables are laid out around the plane of incidence, and their errors, which break reciprocity, follow it.
PLANE_OF_INCIDENCE = ("theta_i", "h_along", "cos_phi_h", "sin_phi_h")
AZIMUTHS = ("wi_x", "wi_y", "wo_x", "wo_y", "h_x", "h_y")
# Shadowing changes fastest where a grazing direction nears an axis.
FOLDED_AZIMUTHS = ("log_wi_x2", "log_wi_y2", "log_wo_x2", "log_wo_y2", "abs_h_x", "abs_h_y")
PEAK_ALONG_AXES = ("log_h_x2_4", "log_h_y2_4", "log_h_x2_2", "log_h_y2_2")
REFRACTION = ("log_fresnel", "log_cos_d", "log_cos_oh")
# Under a normal map, these stay about the surface's own normal, which casts the shadows.
FLAT = ("log_cos_i", "log_cos_o", "log_sin2_h_4", "wi_x", "wi_y", "wo_x", "wo_y")
# About each further shading normal.
FURTHER_LOBE = ("log_cos_i", "cos_o", "log_lit", "log_sin2_h_4", "log_sin2_h_2")
# Where the look-up moves with wi, what is seen and what is shadowed depend on the plain heights of both directions.
RELIEF = ("cos_i", "cos_o", *OF_SHADOWS)
# A fibre's lobes lie on cones around y, and have nothing to do with a half vector.
FIBRE = (
    *("wi_y", "wo_y", "wo_x", "wo_z", "log_cos_i", "fibre_sin_i", "fibre_cos_i", "fibre_sin_turn", "fibre_cos_turn"),
    *("fibre_cone", "fibre_across_i", "fibre_across_o"),
)
# What `model.inputs=few` leaves out. A small network does nearly as well without them, and each costs render time.
SPARE = (
    *("cos_i", "cos_o", "cos_h", "sin_h", "schlick", "log_sin2_h_6", "log_sin2_h_2"),
    *("theta_i", "cos_phi_h", "sin_phi_h"),
    *("log_wi_y2", "log_wo_y2", "abs_h_x", "abs_h_y", "log_h_x2_2", "log_h_y2_2"),
)


def _about_shading_normal(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(about_normal, names))


def _flat_features(traits: Traits) -> tuple[str, ...]:
    """Return the inputs for a material whose lobes lie about the surface's normal."""
    if not traits.isotropic:
        azimuths = FOLDED_AZIMUTHS if traits.mirror_symmetric else AZIMUTHS
        return (*ANGLES, *MICROFACET, *azimuths, *PEAK_ALONG_AXES)
    if not traits.reciprocal:
        across = "abs_h_across" if traits.mirror_symmetric else "h_across"
        return (*ANGLES, "sin_h", *PLANE_OF_INCIDENCE, across)
    if not traits.mirror_symmetric:
        return (*ANGLES, "sin_h", *MICROFACET, "h_across")
    return (*ANGLES, "sin_h", *MICROFACET)


def _normal_mapped_features(traits: Traits, is_anisotropic: bool) -> tuple[str, ...]:
    """Return the inputs for a material whose lobes follow each texel's shading normal."""
    of_lobes: tuple[str, ...] = (*ANGLES, "sin_h", *MICROFACET, "near_h_x", "near_h_y")
    if is_anisotropic:
        of_lobes += PEAK_ALONG_AXES
    if not traits.support.transmits:  # Nothing is lit from under the texel's horizon.
        of_lobes = tuple("log_lit" if name == "log_cos_o" else name for name in of_lobes)
    return _about_shading_normal(of_lobes) + FLAT


def _side_features(traits: Traits) -> tuple[str, ...]:
    """Return the inputs that tell the two sides apart, and reflection from transmission, where those differ."""
    support = traits.support
    has_two_sides = support.front and support.back and not traits.same_both_sides
    return ("side",) * has_two_sides + ("transmitted",) * support.transmits


def with_facing(encoding: Encoding, reference: Reference) -> Encoding:
    """Add the input that tells a shading normal that faces away from wi. The other inputs bend it back."""
    is_about_normals = any(name.startswith("tilted.") for name in encoding.features)
    if not (is_about_normals and lets_normals_face_away(reference)):
        return encoding
    return dataclasses.replace(encoding, features=("facing", *encoding.features))


def with_axes(encoding: Encoding, traits: Traits) -> Encoding:
    """Record that the material's y points against v, if mirroring y makes any difference to it."""
    matters = encoding.latents.tilts or encoding.latents.may_hide_normals or not traits.mirror_symmetric
    return dataclasses.replace(encoding, y_against_v=traits.y_against_v and matters)


def choose_encoding(
    traits: Traits, inputs: str = "features", latents: Latents | None = UNIFORM, is_anisotropic: bool = False
) -> Encoding:
    """Return the encoding for a new network.

    Args:
        inputs: The setting `model.inputs`.
        is_anisotropic: What the reference's flags say. It counts where a normal map hides that from the probe.
    """
    latents = latents or UNIFORM
    if latents.may_hide_normals:
        traits = dataclasses.replace(traits, isotropic=False, mirror_symmetric=False)
    support = traits.support
    of_latents = tuple(f"latent.{index}" for index in range(latents.count))
    if inputs == "none" or not traits.is_smooth:  # A Lambertian material needs no direction.
        return Encoding(of_latents or ("side",), "exp", support, latents)
    if inputs == "directions":
        return Encoding(DIRECTIONS + of_latents, "exp", support, latents)
    if inputs == "rusinkiewicz":
        vectors = RUSINKIEWICZ if traits.isotropic and not latents.tilts else ("h_x", "h_y", *RUSINKIEWICZ[1:])
        return Encoding(vectors + _side_features(traits) + of_latents, "exp", support, latents)
    if inputs == "fibre":
        return Encoding(FIBRE + of_latents, "exp", support, latents)

    is_anisotropic &= not latents.has_parallax  # A patch's flags speak of its geometry, and not of its lobes.
    features = _normal_mapped_features(traits, is_anisotropic) if latents.tilts else _flat_features(traits)
    features += tuple(about_normal(name, normal) for normal in range(1, latents.normal_count) for name in FURTHER_LOBE)
    if latents.has_parallax:
        features += tuple(name for name in RELIEF if name not in features)
    if inputs == "few":
        features = tuple(name for name in features if plain_name(name) not in SPARE)
    features += _side_features(traits)
    if support.eta != 1:
        features += _about_shading_normal(REFRACTION) if latents.tilts else REFRACTION
    return Encoding(features + of_latents, "exp", support, latents)
