"""The names of colour spaces: MaterialX's own, the Color Interop Forum's, and those of OpenColorIO's ACES configs."""

import re

from pipeline.errors import PipelineError

# Words that tell no two spaces apart, as in "Utility - sRGB - Texture" and "srgb_rec709_scene".
FILLERS = re.compile(r"^utility|^inputgeneric|encoded|texture$|tx$|scene$")
# The standard library's conversions that, one after the other, make a colour linear Rec. 709; and the names of the
# spaces that need those, in lower case and without punctuation or fillers.
NAMES = {
    (): "none raw data noncolor linear linrec709 linsrgb linrec709srgb linearrec709 linearsrgb linearrec709srgb "
    "scenelinearrec709srgb",
    ("srgb_texture",): "srgb srgbrec709 srgbrec709srgb srgbdisplay",
    ("g18_rec709",): "g18rec709 gamma18 gamma18rec709",
    ("g22_rec709",): "g22rec709 gamma22 gamma22rec709",
    ("rec709_display",): "rec709display g24rec709 gamma24 gamma24rec709",
    ("acescg",): "acescg acesacescg linap1",
    ("g22_ap1",): "g22ap1 gamma22ap1",
    ("g18_rec709", "acescg"): "g18ap1 gamma18ap1",
    ("srgb_texture", "acescg"): "srgbap1",
    ("adobergb",): "adobergb g22adobergb gamma22adobergb",
    ("lin_adobergb",): "linadobergb linearadobergb",
    ("srgb_displayp3",): "srgbdisplayp3 srgbp3d65",
    ("lin_displayp3",): "lindisplayp3 linp3d65 linearp3d65 lineardisplayp3",
}
CONVERSIONS = {name: conversions for conversions, names in NAMES.items() for name in names.split()}


def conversions_from(space: str) -> tuple[str, ...]:
    """Return the standard library's names of the conversions from a colour space to linear Rec. 709."""
    if not space:
        return ()
    name = FILLERS.sub("", re.sub(r"[^a-z0-9]", "", space.lower()))
    if name not in CONVERSIONS:
        raise PipelineError(f"the colour space {space!r} is not known. Use srgb_texture, lin_rec709 or acescg.")
    return CONVERSIONS[name]
