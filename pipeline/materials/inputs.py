"""The network's inputs for a material. A symmetry that the probe measured spares the inputs that would break it."""

from pipeline.materials.probe import Traits
from pipeline.network.encoding import Encoding

COMMON = (
    "cos_i",
    "cos_o",
    "cos_h",
    "cos_d",
    "log_sin2_h_6",
    "log_sin2_h_4",
    "log_sin2_h_2",
    "log_cos_i",
    "log_cos_o",
    "schlick",
)
ISOTROPIC = ("sin_h",)
CHIRAL = ("h_across",)
ANISOTROPIC = ("wi_x", "wi_y", "wo_x", "wo_y", "h_x", "h_y", "log_h_x2_4", "log_h_y2_4", "log_h_x2_2", "log_h_y2_2")


def choose_encoding(traits: Traits) -> Encoding:
    support = traits.support
    features: tuple[str, ...] = COMMON + (ISOTROPIC if traits.isotropic else ANISOTROPIC)
    if traits.isotropic and not traits.mirror_symmetric:
        features += CHIRAL
    if support.front and support.back and not traits.same_both_sides:
        features += ("side",)
    if support.transmits:
        features += ("transmitted",)
    if support.eta != 1:
        features += ("log_fresnel",)
    return Encoding(features, support=support)
