"""What the end of an image's name means: the table of every kind of map, as each program names and packs it.

Names are written in lower case with no separators, so `basecolor` stands for `Base_Color` and `BaseColor` too.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

RED, GREEN, BLUE, ALPHA = range(4)

# A role is a place in the material that an image can fill. The order of the first five is part of a fingerprint.
MAIN_ROLES = ("base_color", "roughness", "metallic", "normal", "opacity")
EXTRA_ROLES = (
    *("anisotropic", "clearcoat", "clearcoat_gloss", "flatness"),
    *("sheen", "sheen_tint", "spec_tint", "spec_trans"),
)
ROLES = (*MAIN_ROLES, "specular", *EXTRA_ROLES, "height")
COLOR_ROLES = ("base_color", "specular")


@dataclass(frozen=True)
class Slot:
    """Where in an image a role is stored. With no channel, the image holds nothing else."""

    channel: int | None = None
    invert: bool = False
    convention: str | None = None


@dataclass(frozen=True)
class Kind:
    """A kind of map, with the names that it goes by."""

    names: str = ""
    roles: Mapping[str, Slot] = field(default_factory=dict)
    letters: str = ""  # abbreviations, which count only beside other maps or after Unreal's prefix T_
    doubt: str = ""  # what else the name may mean; reading such an image gives a warning
    effect: str = ""  # what the material lacks without it; leaving such an image out gives a warning
    offered_role: str = ""  # the role that the warning suggests for it


WHOLE = Slot()
SMOOTHNESS = Slot(ALPHA, invert=True)

# Where several images could fill a role, the kind that comes first here takes it.
KINDS = {
    "base_color": Kind(
        "color colour col basecolor basecolour basecol albedo alb diffuse diff diffusecolor basemap basecolormap",
        {"base_color": WHOLE},
        letters="bc",
    ),
    "roughness": Kind("roughness rough rgh specularroughness", {"roughness": WHOLE}, letters="r"),
    "metallic": Kind("metallic metalness metal mtl metalic basemetalness", {"metallic": WHOLE}, letters="mt"),
    "opengl": Kind("normalgl norgl nrmgl normalopengl normalogl nopengl", {"normal": Slot(convention="opengl")}),
    "directx": Kind("normaldx nordx nrmdx normaldirectx ndirectx", {"normal": Slot(convention="directx")}),
    "normal": Kind("normal nor nrm norm nml normals normalbump", {"normal": WHOLE}, letters="n"),
    "opacity": Kind("opacity alpha opacitymask alphamask cutout", {"opacity": WHOLE}),
    # glTF, Unreal, Fab and Poly Haven
    "packed": Kind(
        "arm orm aorm occlusionroughnessmetallic occlusionroughnessmetalness occlusionroughmetal "
        "occlusionmetallicroughness aoroughnessmetallic aoroughmetal metallicroughness metalroughness "
        "metalnessroughness metallicrough metalrough roughnessmetallic roughnessmetalness roughmetal",
        {"roughness": Slot(GREEN), "metallic": Slot(BLUE)},
    ),
    "rma": Kind("rma rmao rmo", {"roughness": Slot(RED), "metallic": Slot(GREEN)}),
    "mra": Kind("mra mrao mro", {"metallic": Slot(RED), "roughness": Slot(GREEN)}),
    # Quixel, whose other channels are occlusion and displacement
    "green_roughness": Kind("ordp ord ard dpr occlusionroughness", {"roughness": Slot(GREEN)}),
    "gloss": Kind("gloss glossiness smoothness", {"roughness": Slot(invert=True)}),
    # Unity
    "metallic_smoothness": Kind(
        "metallicsmoothness metalsmoothness metalnesssmoothness metallicgloss metallicglossiness maskmap",
        {"metallic": Slot(RED), "roughness": SMOOTHNESS},
    ),
    "albedo_smoothness": Kind("albedosmoothness basecolorsmoothness", {"base_color": WHOLE, "roughness": SMOOTHNESS}),
    "cut_out_color": Kind(
        "albedotransparency albedoopacity albedoalpha basecoloropacity basecoloralpha diffuseopacity diffusealpha "
        "coloropacity coloralpha alphamasked",
        {"base_color": WHOLE, "opacity": Slot(ALPHA)},
    ),
    # The specular workflow
    "specular": Kind("spec specular specularcolor refl reflection", {"specular": WHOLE}, letters="s"),
    "specular_gloss": Kind(
        "specularglossiness specularsmoothness speculargloss specgloss", {"specular": WHOLE, "roughness": SMOOTHNESS}
    ),
    # Names that studios use in more than one way
    "color_letter": Kind(roles={"base_color": WHOLE}, letters="d b c a"),
    "metallic_letter": Kind(roles={"metallic": WHOLE}, letters="m", doubt="a mask"),
    "mask": Kind("mask", {"opacity": WHOLE}, doubt="a mask for something else"),
    # Maps that are used only on request, or that `principled` has no place for
    "clearcoat": Kind("clearcoat coat coatweight coatopacity", effect="a clear coat", offered_role="clearcoat"),
    "sheen": Kind("sheen sheenopacity sheenweight fuzz", effect="sheen", offered_role="sheen"),
    "transmission": Kind("transmission transmissive refraction", effect="transmission", offered_role="spec_trans"),
    "anisotropy": Kind(
        "anisotropy anisostrength anisotropylevel anisotropystrength", effect="anisotropy", offered_role="anisotropic"
    ),
    "transparency": Kind("transparency", effect="transparency", offered_role="opacity"),
    "emission": Kind("emission emissive emit emissioncolor emissivecolor glow", letters="e", effect="emission"),
    "translucency": Kind(
        "translucent translucency scattering scatteringcolor sss subsurface subsurfacecolor",
        letters="t",
        effect="light that scatters inside it",
    ),
    "layer_detail": Kind(
        "anisorotation anisotropyangle anisotropyrotation coatroughness coatnormal coatcolor clearcoatroughness "
        "clearcoatnormal sheencolor sheenroughness detailnormal detailalbedo detailmap ior",
        effect="what this map controls",
    ),
    "specular_level": Kind("specularlevel specior specularf0"),
    "height": Kind("disp displacement height bump", {"height": WHOLE}, letters="h dp"),
    # Maps that describe the geometry or the making of the set, and not the BSDF
    "unused": Kind(
        "ao ambientocclusion occlusion occ mixedao cavity roughao curvature idmask idmap matid thickness position "
        "bentnormal worldspacenormal worldspacenormals",
        letters="o id",
    ),
    "preview": Kind("preview prev thumb thumbnail sphere cube render flat"),
    "bare": Kind(roles={"base_color": WHOLE}),  # named just as its set, which has no other colour map
}

# Blender's glTF exporter joins the names of the images that it packs with hyphens. The first entry that fits counts.
JOINED_KINDS = (
    ({"metallic", "roughness"}, "packed"),
    ({"unused", "roughness"}, "green_roughness"),
    ({"base_color", "opacity"}, "cut_out_color"),
)

# What Substance writes for $colorSpace, under its own and OpenColorIO's configurations.
COLOR_SPACE_NAMES = {
    "srgb": "srgb srgbtexture srgbtx utilitysrgbtexture inputgenericsrgbtexture srgbiec6196621 srgbencodedrec709srgb",
    "linear": "linear raw noncolor utilityraw linsrgb linrec709 linearsrgb utilitylinearsrgb utilitylinearrec709 "
    "linearrec709 linearrec709srgb scenelinear scenelinearrec709srgb linearsrgbiec6196621",
    "acescg": "acescg acesacescg acescgacesworkingspaceampass2014004",
    "aces2065": "aces20651 acesaces20651",
}

PREVIEW_FOLDERS = ("preview", "previews", "thumbs", "thumbnails")
SHARING_WORDS = ("shared", "common")
