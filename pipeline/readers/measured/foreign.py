"""Formats of measured BSDFs that share a suffix with ours. They are not read, but they are told what they are."""

import re
from pathlib import Path

from pipeline.errors import PipelineError
from pipeline.readers.text import open_text

HEAD_LENGTH = 2**16  # both formats show themselves in their first lines

_ZEMAX_KEYWORDS = re.compile(r"^[ \t]*SpectralContent[ \t]+\w+\s+ScatterType[ \t]+B[RT]DF", re.MULTILINE | re.I)
_XML_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_XML_TAG = re.compile(r"<(?:\w+:)?(\w+)")

_REMEDY = (
    "Write its samples as a CSV table with the columns theta_i, phi_i, theta_o, phi_o and brdf, whose angles are "
    "measured from the normal (docs/materials.md, Tables)."
)


def refuse_foreign_format(path: Path) -> None:
    """Raise an error that names the format, if the file is a Zemax or an LBNL WINDOW BSDF."""
    with open_text(path) as file:
        head = file.read(HEAD_LENGTH)

    without_comments = re.sub(r"(?m)^#.*", "", head)
    if _ZEMAX_KEYWORDS.search(without_comments):
        raise PipelineError(
            f"{path} is a Zemax (OpticStudio) tabular BSDF, a format that is not read. {_REMEDY} Zemax measures its "
            "scatter angles from the specular direction, so convert them."
        )
    root = _XML_TAG.search(_XML_COMMENT.sub("", head))
    if root and root[1] == "WindowElement":
        raise PipelineError(
            f"{path} is a window BSDF in the XML format of LBNL WINDOW and Radiance, which is not read. {_REMEDY}"
        )
