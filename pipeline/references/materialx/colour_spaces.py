"""The names of colour spaces: MaterialX's own, the Color Interop Forum's, and those of OpenColorIO's ACES configs."""

import re

import numpy as np

from pipeline.errors import PipelineError

# Words that tell no two spaces apart, as in "Utility - sRGB - Texture" and "srgb_rec709_scene".
FILLERS = re.compile(r"^utility|^inputgeneric|encoded|texture$|tx$|scene$")
# The conversions that, one after the other, make a colour linear Rec. 709; and the names of the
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
    ("lin_ap0",): "linap0 aces20651 acesaces20651",
    ("lin_rec2020",): "linrec2020 linearrec2020",
    ("lin_ciexyzd65",): "linciexyzd65 ciexyzd65scenereferred",
}
# The standard library has a graph for each conversion but these. ACES's white is adapted by Bradford's method.
MATRICES = {
    "lin_ap0": [[2.52169, -1.13413, -0.38756], [-0.27648, 1.37272, -0.09624], [-0.01538, -0.15298, 1.16835]],
    "lin_rec2020": [[1.66049, -0.58764, -0.07285], [-0.12455, 1.13290, -0.00835], [-0.01815, -0.10058, 1.11873]],
    "lin_ciexyzd65": [[3.24097, -1.53738, -0.49861], [-0.96924, 1.87597, 0.04156], [0.05563, -0.20398, 1.05697]],
}
CONVERSIONS = {name: conversions for conversions, names in NAMES.items() for name in names.split()}


def conversions_from(space: str) -> tuple[str, ...]:
    """Return the names of the conversions from a colour space to linear Rec. 709."""
    if not space:
        return ()
    name = FILLERS.sub("", re.sub(r"[^a-z0-9]", "", space.lower()))
    if name not in CONVERSIONS:
        raise PipelineError(f"the colour space {space!r} is not known. Use srgb_texture, lin_rec709 or acescg.")
    return CONVERSIONS[name]


def row_matrix(conversion: str, channels: int) -> tuple[float, ...]:
    """Return one of MATRICES as `transformmatrix` takes it, for a row of so many channels. Alpha stays as it is."""
    matrix = np.eye(channels)
    matrix[:3, :3] = np.transpose(MATRICES[conversion])
    return tuple(matrix.ravel().tolist())
