"""A converted scene finds its fits by a digest of their settings, so a digest never changes."""

import dataclasses
from pathlib import Path
from types import SimpleNamespace

import pytest

from pipeline.config import TrainConfig, compose
from pipeline.scenes import fitting

OWN_NETWORK = {"optimizer": "adam", "model._target_": "a.B", "model.omega": 3, "sampling.reuse": 2, "threads": 1}


def digest(config):
    material = SimpleNamespace(name="m", fingerprint="f")
    return fitting.folder_of(material, config, Path(), {}).name.removeprefix("m-")


@pytest.mark.parametrize(
    ("settings", "released"),
    [
        ({}, "edeca15ebee6"),
        ({"steps": 300, "texture.channels": 4, "stop.smape": 0.1, "loss": "relative_l2"}, "2bdc413072c6"),
        (OWN_NETWORK, "e7610dd63a91"),
    ],
)
def test_digests_are_those_of_the_release(settings, released):
    assert digest(compose(settings)) == released


def test_a_new_key_counts_only_where_it_is_changed(monkeypatch):
    later_config = dataclasses.make_dataclass("LaterConfig", [("new_key", int, 1)], bases=(TrainConfig,))
    config = compose({})
    before = digest(config)
    monkeypatch.setattr(fitting, "TrainConfig", later_config)
    assert digest(later_config(**vars(config))) == before
    assert digest(later_config(**vars(config), new_key=2)) != before
