"""What released programs and files rely on. Add to these lists and to formats/; never edit or remove."""

import dataclasses
import inspect
import json
import shutil
from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
from helpers import ROOT, values_of
from omegaconf import OmegaConf
from safetensors import safe_open

import pipeline
from pipeline import config
from pipeline.frameworks.host import on_host
from pipeline.model import model_file
from pipeline.model.features import FEATURES, plain_name
from pipeline.references.surface import Surface
from pipeline.training import checkpoint

FORMATS = ROOT / "tests/formats"
KEYS = {
    "train": "variant engine compile_mode precision threads workload model.width model.depth loss steps batch_size "
    "seed sampling.steps_per_launch sampling.uv log_interval checkpoint_interval resume profile",
    "optimizer/adam": "name lr beta1 beta2 schedule warmup_steps refresh_interval",
    "optimizer/soap": "name lr beta1 beta2 schedule warmup_steps refresh_interval",
    "bsdf/file": "path id parameters",
    "evaluate": "run variant",
    "render": "run scene out parameters height spp variant",
    "convert": "scene out parameters",
    "report": "runs out",
    "bench": "form parts variant",
}
PARAMETERS = {
    pipeline.fit: ["material", "out", "quiet", "settings"],
    pipeline.load: ["path"],
    pipeline.register: [],
    pipeline.Run.evaluate: ["self"],
    pipeline.Run.render: ["self", "height", "spp"],
}


def expected(path):
    entries = json.loads(path.with_suffix(".json").read_text())
    return {key: np.array(value, np.float32) for key, value in entries.items() if key != "at"}


@pytest.mark.parametrize("name", KEYS)
def test_config_keys_stay(name):
    settings = OmegaConf.to_container(OmegaConf.load(config.CONF_DIR / f"{name}.yaml"))
    assert set(KEYS[name].split()) <= {*settings, *config.flatten(settings)}


def test_choices_and_functions_stay():
    assert {"slice", "tiny"} <= set(config.presets("experiment"))
    assert {"log_l1", "relative_l2", "mse", "l1", "smooth_l1"} <= set(config.CHOICES["loss"])
    assert {"auto", "eager", "compiled", "fused"} <= set(config.CHOICES["engine"])
    for function, names in PARAMETERS.items():
        assert [name for name in inspect.signature(function).parameters if name in names] == names
    assert {"directory", "summary", "model_path", "net"} <= {
        *dir(pipeline.Run),
        *(f.name for f in dataclasses.fields(pipeline.Run)),
    }
    assert issubclass(pipeline.PipelineError, Exception)


def test_every_format_version_and_feature_has_a_sample():
    for kind in (model_file.FORMAT, checkpoint.FORMAT):
        assert all(list(FORMATS.glob(f"{kind.kind}-{version}-*.safetensors")) for version in range(1, kind.version + 1))
    models = map(model_file.read_model, FORMATS.glob("model-*.safetensors"))
    assert {plain_name(name) for model in models for name in model.encoding.features} >= set(FEATURES)


@pytest.mark.parametrize("path", sorted(FORMATS.glob("model-*.safetensors")), ids=lambda path: path.stem)
def test_stored_models_give_their_values(path):
    stored = expected(path)
    wi, wo = stored["wi"], stored["wo"]
    where, settings = json.loads(path.with_suffix(".json").read_text()).get("at", [{}, {}])  # of a model that varies
    np.testing.assert_allclose(pipeline.load(path)(wi, wo, **where).detach(), stored["value"], rtol=3e-4, atol=1e-7)
    if "pdf" in stored:
        pipeline.register()
        bsdf = mi.load_dict({"type": "neural", "filename": str(path), **settings})
        np.testing.assert_allclose(values_of(bsdf, wi, wo), stored["value"], rtol=3e-4, atol=1e-7)
        np.testing.assert_allclose(on_host(Surface(bsdf).pdf, wi, wo), stored["pdf"], rtol=3e-4)
    if "null" in stored:
        found = on_host(lambda wi: bsdf.eval_null_transmission(Surface(bsdf).interaction(wi)), wi)
        np.testing.assert_allclose(found, stored["null"], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(FORMATS.glob("checkpoint-*.safetensors")), ids=lambda path: path.stem)
def test_stored_checkpoints_resume_to_their_result(path, tmp_path):
    shutil.copy(path, tmp_path / "checkpoint.safetensors")
    for file in filter(Path.exists, map(path.with_suffix, (".png", ".gltf"))):
        shutil.copy(file, tmp_path)  # its material names this file, relative to the current folder
    run = pipeline.fit(resume=tmp_path)
    np.testing.assert_allclose(run.net.weights.detach(), expected(path)["weights"], atol=2e-3)


def test_a_model_that_version_1_can_hold_is_written_as_that(fitted):
    with safe_open(fitted("gold").model_path, "numpy") as file:
        assert file.metadata()["format_version"] == "1"
