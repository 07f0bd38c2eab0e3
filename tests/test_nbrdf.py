import runpy
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, values_of, write_keras, write_rgl

import pipeline
from pipeline import spherical
from pipeline.materials.single import load_material


def test_a_file_is_its_network_of_the_half_and_difference_vectors():
    layers, (theta_h, theta_d, phi_d, phi_h) = write_keras("paint.H5"), (0.3, 0.5, 1.1, 2.0)
    d = spherical.from_angles(np.cos([theta_d]), np.array(phi_d))
    tilt = np.array([[np.cos(theta_h), 0, -np.sin(theta_h)], [0, 1, 0], [np.sin(theta_h), 0, np.cos(theta_h)]])
    wi, wo = (spherical.turned(w @ tilt, np.array(phi_h)) for w in (d * [-1, -1, 1], d))
    x = np.array([np.sin(theta_h), 0, np.cos(theta_h), *d[0]])
    for index, (kernel, bias) in enumerate(layers):
        x = (np.maximum(x, 0) if index else x) @ kernel + bias
    np.testing.assert_allclose(
        values_of(load_material("paint.H5").surface.bsdf, wi, wo)[0], np.expm1(x) * wo[0, 2], rtol=1e-4
    )


def test_what_is_no_such_network_is_named():
    write_keras("other.h5", (5, 8, 3))
    Path("cut.h5").write_bytes(Path("other.h5").read_bytes()[:500])
    for name in ("other.h5", "cut.h5"):
        with pytest.raises(pipeline.PipelineError, match=f"{name} is not one of NBRDF's"):
            load_material(name)


@pytest.mark.slow
def test_the_comparison_script_scores_both(monkeypatch, capsys):
    write_keras("flat.h5")
    write_rgl(Path("flat_rgb.bsdf"))
    monkeypatch.setattr("sys.argv", ["compare-nbrdf", ".", ".", "steps=400"])
    runpy.run_path(str(ROOT / "scripts/compare-nbrdf"), run_name="__main__")
    assert float(capsys.readouterr().out.split("log error is ")[1].split("×")[0]) > 3
