"""Advice names only real changes, and long work is never silent."""

import dataclasses
import re
import time

import pytest
from helpers import preset

import pipeline
from pipeline.config import flatten, settings_from
from pipeline.errors import Diverged
from pipeline.kinds.texture import TextureKind
from pipeline.kinds.uniform import UniformKind
from pipeline.quality.metrics import Metrics
from pipeline.telemetry import console


def hint_for(recipe, settings):
    recipes = [recipe] if recipe else []
    asked = settings_from(settings)
    config = asked.over(asked.recipe(recipes))
    kind = (TextureKind if recipe == "texture" else UniformKind)(preset("diffuse"), config)
    kind.recipes = lambda device: recipes
    return config, kind.hint(Metrics())


@pytest.mark.parametrize("recipe", [None, "texture", "family", "collection", "measured", "cuda"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"steps": 10},
        {"batch_size": 8},
        {"optimizer.lr": 0.5},
        {"optimizer": "adam"},
        {"texture.channels": 16, "model.width": 64},
        {"model.width": 1024},
        {"model._target_": "nets.Siren", "optimizer.lr": 0.003},
    ],
)
def test_a_hint_never_names_a_setting_that_is_in_force(recipe, settings):
    config, text = hint_for(recipe, settings)
    in_force = flatten(dataclasses.asdict(config)) | {"optimizer": config.optimizer.name}
    named = re.findall(r"([\w.]+)=([\w.,]*\w)", text)
    assert named or "default optimizer" in text
    for key, values in named:
        assert str(in_force[key]) not in values.split(","), text


@pytest.mark.parametrize(
    ("recipe", "settings", "expected"),
    [
        ("collection", {"steps": 8000}, "steps=64000."),
        ("texture", {"batch_size": 64}, "batch_size=1024."),
        ("family", {"optimizer.lr": 0.5}, "optimizer.lr=0.01,"),
        ("measured", {}, "steps=48000 model.width=64."),
        (None, {"steps": 20, "stop.seconds": 1}, "Leave out stop.seconds"),
    ],
)
def test_a_hint_knows_the_defaults_of_the_material(recipe, settings, expected):
    assert expected in hint_for(recipe, settings)[1]


def test_divergence_does_not_suggest_the_loss_in_use():
    with pytest.raises(Diverged) as raised:
        pipeline.fit("gold", steps=20, batch_size=64, threads=1, engine="eager", optimizer={"name": "adam", "lr": 1e38})
    assert "log_l1" not in str(raised.value)


def test_a_long_phase_names_itself(monkeypatch, capsys):
    monkeypatch.setattr(console, "MAX_SILENCE_SECONDS", 0.02)
    with console.phase("converting"):
        with console.phase("baking"):
            time.sleep(0.2)
        assert re.search(r"Still baking \(\d+ s\)", capsys.readouterr().out)
        with console.quietly(), console.phase("scoring"):
            time.sleep(0.2)
    shown = capsys.readouterr().out
    assert "Still converting" in shown
    assert "scoring" not in shown


def test_a_short_phase_is_silent(capsys):
    with console.phase("baking"):
        pass
    assert capsys.readouterr().out == ""
