"""What the headings of a CSV table say: which column holds what, and in which unit."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import PipelineError

VECTORS = ("wi_x", "wi_y", "wi_z", "wo_x", "wo_y", "wo_z")
ANGLES = ("theta_i", "phi_i", "theta_o", "phi_o")
UV = ("u", "v")
# In the order of preference: colour before grey, and f·cos before f.
VALUE_SETS = (("value_r", "value_g", "value_b"), ("brdf_r", "brdf_g", "brdf_b"), ("value",), ("brdf",))

DEGREE = math.pi / 180
RADIAN = 1.0

# The spellings of each column's name, in lower case. A space stands for any punctuation, or for none.
_INCIDENT = "(incident|incidence|incoming|inc|in|i)"
_OUTGOING = "(outgoing|out|o)"
_SPELLINGS = {
    **{name: f"w {name[1]} {name[3]}" for name in VECTORS},
    "theta_i": f"(theta|θ) {_INCIDENT}",
    "theta_o": f"(theta|θ) {_OUTGOING}",
    "phi_i": f"(phi|φ|ϕ) {_INCIDENT}",
    "phi_o": f"(phi|φ|ϕ) {_OUTGOING}",
    **{
        f"{quantity}_{colour[0]}": f"{quantity} ({colour}|{colour[0]})"
        for quantity in ("value", "brdf")
        for colour in ("red", "green", "blue")
    },
    "u": "(uv (u|x|0)|u)",
    "v": "(uv (v|y|1)|v)",
    "value": "value",
    "brdf": "brdf",
}
_PUNCTUATION = r"[\s_.,:'()\[\]{}$\\/-]*"
_NAME_PATTERNS = {
    name: re.compile(f"(?P<before>[^a-z]*?){spelling.replace(' ', _PUNCTUATION)}(?P<after>([^a-z]|deg|rad).*|)", re.S)
    for name, spelling in _SPELLINGS.items()
}

# The spellings of each unit, as `bare_unit` leaves them, and the factor that converts it to ours.
_PER_STERADIAN = r"(1?/|per)(sr|steradian)|(sr|steradian)(\^?-1|⁻¹)"
_WAVELENGTH = r"@?(?!1000$)([3-9]|1\d)\d\d(nm)?"  # brdf_550 is a label, whereas brdf_1000 may be a scale
_VECTOR_UNITS = {r"1|unitless|dimensionless": 1.0}
_ANGLE_UNITS = {
    r"deg[a-z]*|â?°|º|\ufffd": DEGREE,  # a degree sign that was saved as Windows-1252 arrives as U+FFFD
    r"rad[a-z]*": RADIAN,
    r"mrad": RADIAN / 1000,
}
_VALUE_UNITS = {
    rf"{_PER_STERADIAN}|{_WAVELENGTH}|\d": 1.0,
    rf"(%|percent|pct)({_PER_STERADIAN})?": 0.01,
}

# An azimuth under a name that we do not know. Those of the half vector and of differences are derived from others.
_OTHER_AZIMUTH = re.compile(r"(phi|φ|ϕ|azimuth)(?![\W_]*(h|d(?!eg)|rel|o))|rotation")


@dataclass(frozen=True)
class Column:
    """A column whose heading has one of our names."""

    name: str  # in our spelling, such as theta_i
    index: int
    heading: str  # as the file has it
    units: tuple[str, ...]  # the rest of the heading, and the cell in a row of units, where these are not empty

    @property
    def factor(self) -> float | None:
        """What converts its numbers to our unit. It is None unless the file states one unit, and we know it."""
        factors = {unit_factor(self.name, unit) for unit in self.units}
        return factors.pop() if len(factors) == 1 else None

    @property
    def is_understood(self) -> bool:
        return not self.units or self.factor is not None


def bare_unit(text: str) -> str:
    """A unit without its brackets, spaces and lead-in: `[1 / sr]` gives `1/sr`, and ` / deg` gives `deg`."""
    text = re.sub(r"""[\s_.,:;'"()\[\]{}<>|$\\（）［］【】]""", "", text.lower().replace("−", "-"))
    if text in ("-", "–", "—"):  # a dash stands where there is no unit
        return ""
    return re.sub(r"^(in|/|-)(?=deg|rad|mrad|°|%|percent|sr.)", "", text)


def unit_factor(name: str, unit: str) -> float | None:
    """What converts a column from this unit to ours, or None if the unit is not known."""
    if name in (*VECTORS, *UV):
        known = _VECTOR_UNITS
    elif name in ANGLES:
        known = _ANGLE_UNITS
    else:
        known = _VALUE_UNITS
    return next((factor for spelling, factor in known.items() if re.fullmatch(spelling, unit)), None)


def parse_heading(heading: str, index: int) -> Column | None:
    """Split a heading into one of our names and the rest, which is taken for its unit."""
    text = re.sub(r"^\s*\d+[:.)]\s*", "", heading.lower())  # some programs number their columns
    for name, pattern in _NAME_PATTERNS.items():
        if match := pattern.fullmatch(text):
            unit = bare_unit(match["before"] + match["after"])
            return Column(name, index, heading, (unit,) if unit else ())
    return None


def named_columns(header: Sequence[str]) -> list[Column]:
    parsed = (parse_heading(heading, index) for index, heading in enumerate(header))
    return [column for column in parsed if column]


def _wanted_names(present: set[str]) -> list[str]:
    """The columns to read, of a table that has these. Some may turn out to be missing."""
    if "wi_x" in present or not present.intersection(ANGLES):
        directions = list(VECTORS)
    else:
        directions = [name for name in ANGLES if name != "phi_i" or name in present]

    complete = [names for names in VALUE_SETS if present.issuperset(names)]
    begun = [names for names in VALUE_SETS if present.intersection(names)]
    return [*directions, *(complete or begun or VALUE_SETS)[0]]


def _unknown_unit(path: Path, column: Column) -> PipelineError:
    if column.name in VECTORS:
        remedy = "Give the components of unit vectors, with no unit."
    elif column.name in ANGLES:
        remedy = "Give angles in deg, rad or mrad."
    else:
        remedy = "Give values in 1/sr or %. A factor such as ×10⁻³ can be read both ways, so apply it to the numbers."
    units = " and ".join(map(repr, column.units))
    if "\ufffd" in units:
        remedy += " Save the file as UTF-8."
    return PipelineError(
        f"{path}: the column {column.heading!r:.80} has the unit {units:.80}, which is not known. {remedy}"
    )


def _only_column(path: Path, header: Sequence[str], columns: Sequence[Column], name: str) -> Column:
    # Beside brdf_r, a heading such as brdf_r_error is another column, and not the same one in an odd unit.
    candidates = [column for column in columns if column.name == name]
    understood = [column for column in candidates if column.is_understood]
    if len(understood) == 1:
        return understood[0]
    if candidates and not understood:
        raise _unknown_unit(path, candidates[0])

    problem = f"{len(understood)} columns" if understood else "no column"
    raise PipelineError(
        f"{path} has {problem} {name}. Its header has: {', '.join(header)[:200]!r}. It needs wi_x, wi_y, wi_z, wo_x, "
        "wo_y, wo_z or theta_i, phi_i, theta_o, phi_o; and value_r, value_g, value_b for f·cos, or brdf_r, brdf_g, "
        "brdf_b for f."
    )


def choose_columns(path: Path, header: Sequence[str], columns: Sequence[Column]) -> list[Column]:
    """Of the named columns, those to read: the directions, the values, and u and v if it has both."""
    wanted = _wanted_names({column.name for column in columns})
    if {column.name for column in columns if column.is_understood}.issuperset(UV):
        wanted += UV
    chosen = [_only_column(path, header, columns, name) for name in wanted]

    # phi_i may be left out, so a misspelt one would otherwise be taken for zero.
    if "theta_i" in wanted and "phi_i" not in wanted:
        named = {column.index for column in columns}
        for index, heading in enumerate(header):
            if index not in named and _OTHER_AZIMUTH.search(heading.lower()):
                raise PipelineError(
                    f"{path} has no column phi_i, but has {heading!r:.80}. If that is the azimuth of wi, name it "
                    "phi_i. If it is not, add a column phi_i of zeros."
                )
    return chosen
