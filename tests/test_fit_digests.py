"""A converted scene finds its fits by a digest of their settings, so a digest never changes."""

import dataclasses
from pathlib import Path
from types import SimpleNamespace

import pytest

from pipeline.config import Settings, TrainConfig, compose, settings_from
from pipeline.run_folder import RunFolder
from pipeline.scenes import fit_names

OWN_NETWORK = {"optimizer": "adam", "model._target_": "a.B", "model.omega": 3, "sampling.reuse": 2, "threads": 1}


def digest(settings):
    material = SimpleNamespace(name="m", fingerprint="f")
    return fit_names.folder_of(material, settings, Path(), fit_names.fits_in(Path())).name.removeprefix("m-")


@pytest.mark.parametrize(
    ("settings", "released"),
    [
        ({}, "edeca15ebee6"),
        ({"steps": 300, "texture.channels": 4, "stop.smape": 0.1, "loss": "relative_l2"}, "2bdc413072c6"),
        (OWN_NETWORK, "e7610dd63a91"),
    ],
)
def test_the_fits_of_the_release_are_found(settings, released):
    RunFolder(f"materials/m-{released}").write_config(compose(settings))
    assert digest(settings_from(settings)) == released


def test_a_value_that_equals_its_default_makes_another_fit_where_the_recipe_overrode_it():
    default = digest(settings_from({}))
    assert digest(settings_from({"size": "auto", "threads": 1})) == default == "edeca15ebee6"
    RunFolder(f"materials/m-{default}").write_config(compose({"steps": 40000}))
    assert digest(settings_from({"steps": 16000})) != default
    assert digest(settings_from({"seed": 0})) == default


def test_a_new_key_counts_only_where_it_is_changed(monkeypatch):
    later_config = dataclasses.make_dataclass("LaterConfig", [("new_key", int, 1)], bases=(TrainConfig,))
    config = compose({})
    before = digest(Settings(config))
    monkeypatch.setattr(fit_names, "TrainConfig", later_config)
    assert digest(Settings(later_config(**vars(config)))) == before
    assert digest(Settings(later_config(**vars(config), new_key=2))) != before
