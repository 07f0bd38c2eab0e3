"""Tables as people save them give the rows that they mean, or a message that names the cause."""

from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline.readers.measured.table import read_table
from pipeline.telemetry import console  # noqa: F401 - prints the package's log

ANGLES = ["theta_i", "phi_i", "theta_o", "phi_o"]
COLOURS = ["brdf_r", "brdf_g", "brdf_b"]
PLAIN = ANGLES + COLOURS
# Thirty rows of four angles in degrees and three values of f.
DATA = np.random.default_rng(0).uniform([5, 0, 5, 0, 0.05, 0.05, 0.05], [80, 359, 80, 359, 0.3, 0.3, 0.3], (30, 7))
RAD = np.pi / 180
IN_PERCENT = DATA * [1, 1, 1, 1, 100, 100, 100]
POLAR_IN_RADIANS = DATA * [RAD, 1, RAD, 1, 1, 1, 1]
AZIMUTH_IN_RADIANS = DATA * [1, RAD, 1, RAD, 1, 1, 1]
PERCENT_UNITS = ["deg"] * 4 + ["%"] * 3


def direction(theta, phi):
    return np.column_stack([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)])


WI = direction(*np.radians(DATA[:, 0:2].T))
WO = direction(*np.radians(DATA[:, 2:4].T))
EXPECTED = np.hstack([WI, WO, DATA[:, 4:] * WO[:, 2:]])


def read(*lines, separator=",", encoding="utf-8"):
    Path("table.csv").write_text("".join(separator.join(map(str, line)) + "\n" for line in lines), encoding)
    return np.hstack(read_table(Path("table.csv"))[:3])


def suffixed(names, suffix):
    return [name + suffix for name in names]


SAME_ROWS = {
    "percent": [ANGLES + suffixed(COLOURS, " (%)"), *IN_PERCENT],
    "percent in one channel": [[*PLAIN[:6], "BRDF blue [percent]"], *DATA * [1, 1, 1, 1, 1, 1, 100]],
    "per steradian": [[*ANGLES, "brdf_r (1/sr)", "brdf_g [sr⁻¹]", "brdf_b / sr^-1"], *DATA],
    "two units of angle": [["theta_i_rad", "phi_i / °", "θ_o [rad]", "PhiOutDegrees", *COLOURS], *POLAR_IN_RADIANS],
    "milliradians": [["theta_i (mrad)", *suffixed(ANGLES[1:], " (deg)"), *COLOURS], *DATA * [1e3 * RAD, *[1] * 6]],
    "one unit for all angles": [["theta_i (deg)", *PLAIN[1:]], *DATA],
    "phi_inc": [["theta_i", "phi_inc", *PLAIN[2:]], *DATA],
    "grey beside colour": [[*PLAIN, "brdf", "value"], *np.c_[DATA, DATA[:, 4:6]]],
    "errors beside values": [PLAIN + suffixed(COLOURS, "_sd"), *np.c_[DATA, DATA[:, 4:] / 10]],
    "units below": [PLAIN, PERCENT_UNITS, *IN_PERCENT],
    "dashes for no unit": [suffixed(ANGLES, "（deg）") + COLOURS, ["-"] * 4 + ["%"] * 3, *IN_PERCENT],
    "units above": [PERCENT_UNITS, PLAIN, *IN_PERCENT],
    "units in a comment": [PLAIN, ["# [deg]", *PERCENT_UNITS[1:]], *IN_PERCENT],
    "sample numbers": [["sample", *PLAIN], *([f"#{index}", *row] for index, row in enumerate(DATA))],
    "a note of two lines": [[*PLAIN, "note"], [*DATA[0], '"dusty,\nwiped"'], *DATA[1:]],
}


@pytest.mark.parametrize("name", SAME_ROWS)
def test_headings_and_units_are_honoured(name):
    np.testing.assert_allclose(read(*SAME_ROWS[name]), EXPECTED, atol=1e-5)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-8-sig", "cp1252"])
def test_a_table_reads_in_the_encodings_of_windows(encoding):
    found = read(suffixed(ANGLES, " (°)") + COLOURS, *DATA, separator="\t", encoding=encoding)
    np.testing.assert_allclose(found, EXPECTED, atol=1e-5)


def test_between_spaces_a_unit_belongs_to_its_heading():
    header = [*suffixed(ANGLES, " (deg)"), *suffixed(COLOURS, " [1 / sr]"), "sd_r", "sd_g", "sd_b", "n"]
    np.testing.assert_allclose(read(header, *np.c_[DATA, DATA[:, :4]], separator=" "), EXPECTED, atol=1e-5)
    with pytest.raises(pipeline.PipelineError, match="line 2: 11 cells under 15 headings"):
        read([*suffixed(ANGLES, " deg"), *header[4:]], *np.c_[DATA, DATA[:, :4]], separator=" ")


REFUSALS = {
    r"'brdf_r \(×10⁻³\)' has the unit": [ANGLES + suffixed(COLOURS, " (×10⁻³)"), *DATA],
    r"'100\*brdf' has the unit": [[*ANGLES, "100*brdf"], *DATA[:, :5]],
    "'brdf_1000' has the unit": [[*ANGLES, "brdf_1000"], *DATA[:, :5]],
    "'brdf_r' has the unit 'db'": [PLAIN, ["deg"] * 4 + ["dB"] * 3, *DATA],
    "unit '1/sr' and '%'": [ANGLES + suffixed(COLOURS, " (1/sr)"), PERCENT_UNITS, *DATA],
    r"'theta_i \(π\)' has the unit": [["theta_i (π)", *PLAIN[1:]], *DATA],
    "unit of theta_i and theta_o": [["theta_i", "phi_i (deg)", "theta_o", "phi_o (deg)", *COLOURS], *POLAR_IN_RADIANS],
    r"unit of phi_i and phi_o is unclear. The largest number there is 3\d\d": [PLAIN, *POLAR_IN_RADIANS],
    r"unit of phi_i and phi_o is unclear. The largest number there is \d\.": [PLAIN, *AZIMUTH_IN_RADIANS],
    "no column phi_i, but has 'azimuth_light'": [["theta_i", "azimuth_light", *PLAIN[2:]], *DATA],
    "line 32: 'Mean' sums up": [["id", *PLAIN], *(["a", *row] for row in DATA), ["Mean", *DATA.mean(axis=0)]],
    "line 14: a quotation mark": [[*PLAIN, "note"], *DATA[:12], [*DATA[12], '"'], *DATA[13:]],
}


@pytest.mark.parametrize("message", REFUSALS)
def test_an_unclear_table_is_refused_with_its_cause(message):
    with pytest.raises(pipeline.PipelineError, match=message):
        read(*REFUSALS[message])


def test_unused_columns_and_rows_are_named(capsys):
    rows = [[index, *row, 550, ""] for index, row in enumerate(DATA)]
    rows[3][0] = "#3"
    found = read(["Sample 7"], ["", *PLAIN, "wavelength", ""], *rows, ["# the end"])
    np.testing.assert_allclose(found, np.delete(EXPECTED, 3, axis=0), atol=1e-5)
    output = capsys.readouterr()
    assert "columns are not used: 'column 1', 'wavelength'." in output.err
    assert "start with # and are not used: 6." in output.err
    assert "are comments: 1, 33." in output.out


def test_a_clean_table_is_read_without_a_word(capsys):
    read(PLAIN, *DATA)
    assert capsys.readouterr() == ("", "")


def test_an_archive_gives_its_colours_and_names_its_other_arrays(capsys):
    np.savez("table.npz", wi=WI, wo=WO, brdf=DATA[:, 4:], value=DATA[:, 4], valid=np.ones(30))
    np.testing.assert_allclose(np.hstack(read_table(Path("table.npz"))[:3]), EXPECTED, atol=1e-6)
    assert "not used: 'value', 'valid'." in capsys.readouterr().err


ZEMAX = "# A sample\nSource  Measured\nSymmetry  Asymmetrical\nSpectralContent  XYZ\r\nScatterType\tBTDF\n"
WINDOW = '<?xml version="1.0"?>\n<!-- <scene> -->\n<WindowElement xmlns="http://windows.lbl.gov"></WindowElement>'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text", "words"),
    [("a.BSDF", ZEMAX, "Zemax"), ("a.csv", ZEMAX, "Zemax"), ("a.xml", WINDOW, "WINDOW"), ("a.bsdf", WINDOW, "WINDOW")],
    ids=["zemax", "zemax as csv", "window", "window as bsdf"],
)
def test_a_foreign_format_is_told_what_it_is(name, text, words, encoding):
    Path(name).write_text(text, encoding)
    with pytest.raises(pipeline.PipelineError, match=f"{words}.*CSV table"):
        pipeline.fit(name)
