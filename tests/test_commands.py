import contextlib
import dataclasses
import itertools
import json
import shutil
import zipfile
from pathlib import Path

import hydra
import pytest
from hatchling.build import build_wheel
from helpers import PRESETS, ROOT, SMALL, same_weights, thinned
from omegaconf import OmegaConf

import pipeline.train
from pipeline import cli, config
from pipeline.command import _folder_name
from pipeline.runtime import oldest_llvm
from pipeline.system import how_to_get_llvm

TRAIN = ("-m", "pipeline.train")
COMMANDS = sorted(path.stem for path in config.CONF_DIR.glob("*.yaml") if path.stem != "command")


@pytest.mark.parametrize(
    ("optimizer", "experiment"),
    list(itertools.product([None, *config.presets("optimizer")], [None, *config.presets("experiment")])),
)
def test_python_and_hydra_compose_the_same_config(optimizer, experiment):
    settings = {
        key: value for key, value in {"optimizer": optimizer, "experiment": experiment, "steps": 5}.items() if value
    }
    with hydra.initialize_config_dir(str(config.CONF_DIR), version_base="1.3"):
        composed = config.to_dataclass(hydra.compose("train", [f"{key}={value}" for key, value in settings.items()]))
        assert dataclasses.replace(composed, bsdf={}) == config.compose(settings)
    config.validate(composed)


def test_the_presets():
    assert set(config.presets("bsdf")) == {*PRESETS, "car_paint", "ceramic", "wax", "file", "patch", "photos"}


@pytest.mark.full
def test_a_sweep_gives_each_job_the_result_that_it_has_alone(command):
    command("train", "-m", "bsdf=diffuse,gold", "model.width=16,32", "steps=50", "hydra.sweep.dir=sweep")
    jobs = sorted(path.parent for path in Path("sweep").glob("*/summary.json"))
    assert [job.name for job in jobs][3] == "3_bsdf=gold,model.width=32"
    assert same_weights(jobs[2], pipeline.fit("gold", steps=50, model={"width": 16}).directory)
    assert same_weights(jobs[3], pipeline.fit("gold", steps=50).directory)


def test_main_returns_the_objective(command):
    callback = "+hydra.callbacks.log._target_=hydra.experimental.callbacks.LogJobReturnCallback"
    output = command("train", "steps=20", "hydra.run.dir=run", callback)
    assert f"return value: {json.loads(Path('run/summary.json').read_text())['quality']['smape']}" in output


@pytest.mark.slow
def test_paths_need_no_quotes_for_hydra(command):
    path = Path("mes matériaux (1)/a,b ${x} 'é'.YML")
    path.parent.mkdir()
    path.write_text("type: diffuse")
    output = command("train", "bsdf=file", f"bsdf.path={path}", "steps=2", "hydra.run.dir=é 1", "variant=llvm_rgb")
    assert "using llvm_ad_rgb" in output
    assert "already complete" in command("train", "resume=é 1")
    assert not list(Path("outputs").iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["stpes=5"], "Key 'stpes' not in 'TrainConfig'"),
        (["+stpes=5"], "Did you mean 'steps'"),
        (["steps=many"], "could not be converted to Integer"),
        (["bsdf=glod"], "Available options in 'bsdf'"),
        (["bsdf=gold", "bsdf.alpha=null"], "bsdf.alpha is null"),
        ([f"hydra.run.dir={__file__}/run"], "not a writable folder"),
        (["optimizer.name=sgd"], "Available options in 'optimizer'"),
        (["variant=cuda_rgb"], "no usable GPU. Install an NVIDIA driver"),
    ],
)
def test_mistakes_end_in_a_message(command, arguments, message):
    assert message in command("train", *arguments, status=1)
    assert not list(Path().glob("outputs/*"))


def test_a_missing_llvm_says_what_to_install(python):
    assert how_to_get_llvm() in python(*TRAIN, status=1, DRJIT_LIBLLVM_PATH="/no/libLLVM.so")
    assert (oldest_llvm("1.4.0"), oldest_llvm("1.5.0.dev1")) == (15, 17)


@pytest.mark.parametrize("name", thinned(COMMANDS, "convert"))  # Hydra takes seconds to write its help
def test_help_shows_an_example_and_writes_nothing(python, name):
    assert f"python -m pipeline.{name}" in python("-m", f"pipeline.{name}", "--help")
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", COMMANDS)
def test_each_commands_help_has_an_example(name):
    assert f"python -m pipeline.{name}" in OmegaConf.load(config.CONF_DIR / f"{name}.yaml").hydra.help.header


def test_the_wheel_trains_outside_the_checkout(python, tmp_path):
    with contextlib.chdir(ROOT):
        name = build_wheel(str(tmp_path))
    with zipfile.ZipFile(name) as wheel:
        wheel.extractall("site")
    installed = {"PYTHONPATH": str(tmp_path / "site")}
    assert str(tmp_path) in python("-c", "from pipeline.config import CONF_DIR; print(CONF_DIR)", **installed)
    assert "Wrote" in python(*TRAIN, "bsdf=gold", "steps=5", "engine=eager", **installed)


def test_a_refused_fit_leaves_no_folder():
    with pytest.raises(pipeline.PipelineError, match="black"):
        pipeline.fit({"type": "diffuse", "reflectance": 0}, out="run")
    assert not Path("run").exists()


@pytest.mark.full
def test_a_model_file_evaluates_and_renders_away_from_its_run(command, fitted):
    Path("m.yaml").write_text("type: diffuse")
    runs = {"gold": fitted("gold"), "grey": pipeline.fit("m.yaml", steps=50, **SMALL)}
    for name, run in runs.items():
        shutil.copy(run.model_path, f"{name}.safetensors")
    command("evaluate", "run=gold.safetensors", "threads=1")
    assert "material=FILE" in command("evaluate", "run=grey.safetensors", status=1)
    command("evaluate", "run=grey.safetensors", "material=m.yaml")
    for name, run in runs.items():
        figures = json.loads(Path(f"{name}-results/evaluation.json").read_text())
        assert figures["psnr"] == pytest.approx(run.summary["quality"]["psnr"], abs=1e-3)
    assert "alone" in command("render", "run=grey.safetensors", "height=8", "spp=2", "threads=1")


@pytest.mark.parametrize("arguments", [["report", "runs=."], ["bench"], ["render", "run=."]])
def test_every_command_takes_threads(command, arguments):
    output = command(*arguments, "threads=0", status=1)
    assert "threads=0 is out of range" in output


@pytest.mark.full
def test_a_narrow_encoding_and_hydras_chdir_change_nothing(python):
    Path("η.yaml").write_text("type: roughdielectric")
    arguments = ("bsdf.path=η.yaml", "steps=2", "hydra.job.chdir=true", "hydra.run.dir=run")
    assert "\\u03b7 = 1.5" in python(*TRAIN, *arguments, PYTHONIOENCODING="ascii")
    assert Path("run/model.safetensors").exists()


def test_a_folder_name_is_never_cut_inside_a_value():
    name = _folder_name(f"bsdf.path='/a/{'b' * 300}.xml',sampling.uv=[0.5,0.25],seed={2**62},steps=2000")
    assert name == f"sampling.uv=_0.5,0.25,seed={2**62},steps=2000"


@pytest.mark.parametrize("text", ["a${b}", "a\\${b}", "a\\\\${b", "a\\b\\", "${oc.env:HOME}"])
def test_a_path_reaches_the_job_as_typed(text):
    with hydra.initialize_config_dir(str(config.CONF_DIR), version_base="1.3"):
        composed = config.to_dataclass(hydra.compose("train", cli.as_meant([f"bsdf.path={text}", f"resume={text}"])))
    assert composed.bsdf["path"] == composed.resume == text
