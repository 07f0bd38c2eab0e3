"""The network's inputs for a material. A symmetry that the probe measured spares the inputs that would break it."""

from pipeline.model.encoding import DIRECTIONS, Encoding
from pipeline.model.latents import Latents
from pipeline.references.probe import Traits

ANGLES = ("cos_i", "cos_o", "cos_d", "log_cos_i", "log_cos_o", "log_sin2_h_6", "log_sin2_h_4", "log_sin2_h_2")
MICROFACET = ("cos_h", "schlick")
# Measured tables are laid out around the plane of incidence, and their errors, which break reciprocity, follow it.
PLANE_OF_INCIDENCE = ("theta_i", "h_along", "cos_phi_h", "sin_phi_h")
AZIMUTHS = ("wi_x", "wi_y", "wo_x", "wo_y", "h_x", "h_y")
# Shadowing changes fastest where a grazing direction nears an axis.
FOLDED_AZIMUTHS = ("log_wi_x2", "log_wi_y2", "log_wo_x2", "log_wo_y2", "abs_h_x", "abs_h_y")
PEAK_ALONG_AXES = ("log_h_x2_4", "log_h_y2_4", "log_h_x2_2", "log_h_y2_2")
FLAT = ("log_cos_i", "log_cos_o", "log_sin2_h_4", "wi_x", "wi_y", "wo_x", "wo_y")


def _direction_features(traits: Traits) -> tuple[str, ...]:
    if not traits.isotropic:
        azimuths = FOLDED_AZIMUTHS if traits.mirror_symmetric else AZIMUTHS
        return (*MICROFACET, *azimuths, *PEAK_ALONG_AXES)
    if not traits.reciprocal:
        return ("sin_h", *PLANE_OF_INCIDENCE, "abs_h_across" if traits.mirror_symmetric else "h_across")
    return ("sin_h", *MICROFACET) if traits.mirror_symmetric else ("sin_h", *MICROFACET, "h_across")


def _tilted_features(traits: Traits, is_anisotropic: bool) -> tuple[str, ...]:
    """Lobes follow the texel's normal, and shadows the surface's."""
    lobes = (*ANGLES, "sin_h", *MICROFACET, "near_h_x", "near_h_y", *(PEAK_ALONG_AXES if is_anisotropic else ()))
    if not traits.support.transmits:  # nothing is lit from under the texel's horizon
        lobes = tuple("log_lit" if name == "log_cos_o" else name for name in lobes)
    return (*(f"tilted.{name}" for name in lobes), *FLAT)


def choose_encoding(
    traits: Traits, inputs: str = "features", latents: Latents | None = None, is_anisotropic: bool = False
) -> Encoding:
    """`is_anisotropic` is Mitsuba's flag, which counts where a normal map hides the symmetry from the probe."""
    support, tilts = traits.support, bool(latents and latents.tilts)
    of_latents = tuple(f"latent.{index}" for index in range(latents.count if latents else 0))
    if inputs == "none" or not traits.is_smooth:  # a Lambertian material needs no direction
        return Encoding(of_latents or ("side",), "exp", support, latents)
    if inputs == "directions":
        return Encoding(DIRECTIONS + of_latents, "exp", support, latents)
    features = _tilted_features(traits, is_anisotropic) if tilts else (*ANGLES, *_direction_features(traits))
    if support.front and support.back and not traits.same_both_sides:
        features += ("side",)
    if support.transmits:
        features += ("transmitted",)
    if support.eta != 1:
        features += tuple("tilted." * tilts + name for name in ("log_fresnel", "log_cos_d", "log_cos_oh"))
    return Encoding(features + of_latents, "exp", support, latents)
