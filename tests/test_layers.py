"""The user's own values lie over the recipe, wherever they are given, and even if they equal the defaults."""

from pathlib import Path

import pytest
from helpers import interrupted

import pipeline
from pipeline.config import defaults
from pipeline.run_folder import RunFolder

FAMILY = ("bsdf=gold", "+vary.alpha=[0.2,0.5]", "hydra.run.dir=run")  # Its recipe has a width of 48.
CHECKERS = '<bsdf type="diffuse" id="A"><texture type="checkerboard" name="reflectance"/></bsdf>'


class Resolved(BaseException):
    """Ends a job as soon as its settings are known."""


@pytest.fixture
def resolved(monkeypatch):
    """`resolved(function, *arguments)` gives the config with which that call would train."""

    def stop(kind, *_):
        raise Resolved(kind.config)

    def config_of(function, *arguments, **keywords):
        with pytest.raises(Resolved) as stopped:
            function(*arguments, **keywords)
        return stopped.value.args[0]

    monkeypatch.setattr("pipeline.training.job.Trainer", stop)
    return config_of


@pytest.mark.parametrize(
    ("file", "text", "arguments"),
    [
        ("unused.yaml", "", ["model={width:32}"]),
        ("experiment/narrow.yaml", "# @package _global_\nmodel: {width: 32}", ["experiment=narrow"]),
        ("model/narrow.yaml", "width: 32", ["+model=narrow"]),
        ("narrow.yaml", "defaults: [train, _self_]\nmodel: {width: 32}", ["--config-name=narrow"]),
    ],
)
def test_a_value_that_equals_its_default_wins_over_the_recipe(command, resolved, file, text, arguments):
    Path("mine", file).parent.mkdir(parents=True)
    Path("mine", file).write_text(text)
    config = resolved(command, "train", "--config-dir=mine", *arguments, *FAMILY)
    assert config.model.width == defaults().model.width == 32
    assert (config.model.depth, config.optimizer.lr) == (4, 0.01)  # The rest is the recipe's.


def test_convert_trains_a_texture_for_the_steps_that_it_is_given(command, resolved):
    Path("a.xml").write_text(f'<scene version="3.0.0">{CHECKERS}</scene>')
    config = resolved(command, "convert", "scene=a.xml", "out=out", "steps=16000", "threads=1")
    assert (config.steps, config.size, config.model.width) == (16000, None, 48)


@pytest.mark.parametrize(("activation", "has_note"), [("relu", True), ("smelu", False)])
def test_a_search_that_starts_again_keeps_what_the_user_set(monkeypatch, activation, has_note):
    model = {"activation": activation}
    interrupted(monkeypatch, "diffuse", size="auto", steps=600, log_interval=20, model=model, out="cut")
    if not has_note:  # as an earlier release left it
        RunFolder("cut").search.unlink()
    pipeline.fit(resume="cut")
    config = RunFolder("cut").read_config()
    assert (config.model.activation, config.steps) == (activation, 600)
    assert not RunFolder("cut").search.exists()
