"""A material that a collection cannot hold joins with a warning that says why, and with an error that shows it."""

import json
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline.materials.single import load_material
from pipeline.model.delta import Delta
from pipeline.model.model_file import read_model
from pipeline.training.joining import joined


def grey(reflectance):
    return {"type": "diffuse", "reflectance": reflectance}


def two_sided(*sides):
    return {"type": "twosided"} | {f"side{index}": side for index, side in enumerate(sides)}


def fit_collection(folder, members):
    (folder / "library").mkdir()
    for index, member in enumerate(members):
        Path(folder, "library", f"{index}.json").write_text(json.dumps(member))
    return pipeline.fit(folder / "library", out=folder / "run", steps=300, batch_size=512, threads=1, quiet=True)


@pytest.fixture(scope="module")
def one_sided_greys(tmp_path_factory):
    return fit_collection(tmp_path_factory.mktemp("one"), [grey(0.2), grey(0.5), grey(0.8)])


@pytest.fixture(autouse=True)
def short_descent(monkeypatch):
    monkeypatch.setattr("pipeline.training.joining.STARTS", 1)
    monkeypatch.setattr("pipeline.training.joining.STEPS", 30)


@pytest.mark.slow
def test_a_like_material_joins_without_a_warning(one_sided_greys, capsys):
    assert pipeline.load(one_sided_greys).join(grey(0.4)) < 0.05
    assert capsys.readouterr().err == ""


def test_a_lost_back_side_is_named_and_counted(one_sided_greys, capsys):
    # Half of the samples are on the back, where black has a SMAPE of 2.
    assert pipeline.load(one_sided_greys).join(two_sided(grey(0.5))) == pytest.approx(1, abs=0.1)
    assert "reflects on its back side, where the collection is black" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("addition", "words"),
    [
        ({"type": "roughconductor", "alpha_u": 0.2, "alpha_v": 0.5}, "it is anisotropic"),
        ({"type": "roughdielectric", "alpha": 0.4}, "it transmits from its front side"),
    ],
)
def test_a_faint_lobe_that_the_collection_cannot_hold_is_named(one_sided_greys, addition, words, capsys):
    pipeline.load(one_sided_greys).join({"type": "blendbsdf", "weight": 0.05, "a": grey(0.5), "b": addition})
    assert words in capsys.readouterr().err


@pytest.mark.slow
def test_a_collection_with_like_sides_keeps_the_front_and_warns_of_the_back(tmp_path, capsys):
    net = pipeline.load(fit_collection(tmp_path, [two_sided(grey(x)) for x in (0.2, 0.5, 0.8)]))
    assert net.join(two_sided(grey(0.4)), "alike") < 0.05
    assert capsys.readouterr().err == ""
    for name, material in {"one side": grey(0.5), "unlike sides": two_sided(grey(0.5), grey(0.2))}.items():
        assert net.join(material, name) > 0.3
        assert "front and back sides differ" in capsys.readouterr().err
        assert net([0, 0, 1.0], [0, 0, 1.0], member=name).detach() == pytest.approx([0.5 / np.pi] * 3, rel=0.1)


def test_a_delta_lobe_that_comes_with_the_code_is_named(one_sided_greys, capsys):
    constant = ((0.1,),) * 3  # on the front, on the back, and under total reflection
    model = read_model(one_sided_greys.model_path).replace(delta=Delta(("mirror",), curves=(constant,) * 4))
    joined(model, "matte", load_material(grey(0.3)))
    assert "picks up a delta lobe from other members, with 10% of the light" in capsys.readouterr().err
