import dataclasses
import gc
import hashlib
import os
import pickle
import shutil
import sys
from pathlib import Path

import cores
import filelock
import mitsuba as mi
import pytest
import torch
from bsdf_checks import load_neural
from commands import run_command, run_python
from helpers import ROOT, in_full

import pipeline
from pipeline.exports import functions
from pipeline.quality import cost
from pipeline.runtime import choose_variant, cuda_problem


def pytest_configure():
    os.environ.update(cores.NO_SPINNING)  # for xdist's workers, which start after this
    cores.keep_to_this_workers()


@pytest.hookimpl(tryfirst=True)  # before `-m` selects by the marks
def pytest_collection_modifyitems(items):
    """A test that starts Python is slow, whether it says so or not."""
    for item in items:
        if "python" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (problem := cuda_problem(torch.cuda.is_available())):
        pytest.skip(problem)


def pytest_sessionfinish():
    gc.unfreeze()  # or the libraries report their own objects as leaks


@pytest.fixture(autouse=True)
def variant(request):
    """The CPU, but for tests marked `gpu`."""
    # A render compiles every BSDF that is alive, so those of earlier tests must go. What survives is the libraries'
    # million objects, and freezing them spares each later collection a fifth of a second.
    for name in ("last_exc", "last_value", "last_traceback"):  # pytest keeps a failed test's variables in these
        vars(sys).pop(name, None)
    gc.collect()
    gc.freeze()

    backend = "cuda" if request.node.get_closest_marker("gpu") else "llvm"
    mi.set_variant(choose_variant(f"{backend}_ad_rgb", torch.cuda.is_available()))
    return mi.variant()


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def environment_lobes_fitted_once():
    """Every shader export fits them, which takes seconds, and many tests export the same stored models."""
    fit = functions.fit_environment_lobes
    known = {}

    def remembered(model):
        encoding = model.encoding
        key = (model.flat_weights().tobytes(), encoding.features, encoding.support, encoding.calibration)
        if key not in known:
            known[key] = fit(model)
        return known[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(functions, "fit_environment_lobes", remembered)
        yield


@pytest.fixture(scope="session", autouse=True)
def costs_timed_with_shared_weights():
    """Every fit ends by timing its network. Compiling the weights in would cost LLVM seconds for each new shape."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cost, "MAX_COMPILED_WEIGHTS", 0)
        yield


@pytest.fixture(scope="session")
def fitted(tmp_path_factory):
    """`fitted("gold")`: a run of 4,000 steps, trained once for all tests and all xdist workers.

    It takes the materials and settings of `pipeline.fit` that can be pickled, or a function that writes a material
    into a new folder and returns its path. Each worker gets a copy of the run's folder, so a test may evaluate or
    render the run. It must not change the model.
    """
    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent
    runs = {}

    def trained_once(folder, material, settings):
        record = folder.with_suffix(".pickle")
        with filelock.FileLock(folder.with_suffix(".lock")):
            if not record.exists():
                shutil.rmtree(folder, ignore_errors=True)  # of a fit that failed
                if callable(material):
                    material = material(folder.with_suffix(".material"))
                record.write_bytes(pickle.dumps(pipeline.fit(material, out=folder, **settings)))
        return pickle.loads(record.read_bytes())

    def run_of(material, **settings):
        settings = {"steps": 4000, "quiet": True} | settings
        name = f"{material.__module__}.{material.__name__}" if callable(material) else material
        key = hashlib.sha256(repr((name, sorted(settings.items()))).encode()).hexdigest()[:16]
        if key not in runs:
            run = trained_once(shared / f"fit-{key}", material, settings)
            copy = shutil.copytree(run.directory, tmp_path_factory.mktemp("fitted") / "run")
            runs[key] = dataclasses.replace(run, directory=copy)
        return runs[key]

    return run_of


@pytest.fixture(params=["default", in_full("shared")])
def weights_form(request):
    """The properties that say where the plugin keeps its weights. With none, it chooses by the network's size."""
    return {"shared": True} if request.param == "shared" else {}


@pytest.fixture
def neural(weights_form):
    """`neural(run, level=0)`: a run's model as a Mitsuba BSDF, with these properties."""
    return lambda run, **properties: load_neural(run, **weights_form | properties)


@pytest.fixture(params=["traced", in_full("inductor")])
def graph_compiler(request, monkeypatch):
    """`traced` runs the graph that torch.compile captures as it is, which spares the C++ compiler half a minute."""
    if request.param == "traced":
        monkeypatch.setattr("torch._inductor.compile", lambda graph, inputs, options: graph)


@pytest.fixture
def measured():
    """Files from the RGL database, in the folder that RGL_MATERIALS names."""
    files = sorted(Path(os.environ.get("RGL_MATERIALS", ROOT.parent / "shared/data/rgl")).glob("*_rgb.bsdf"))
    return files or pytest.skip("no measured materials: set RGL_MATERIALS to a folder of RGL .bsdf files")


@pytest.fixture
def command():
    """`command("train", "steps=5", status=0)` runs a command in this process, and returns what it printed."""
    return run_command


@pytest.fixture
def python():
    """`python("-c", script, status=0, NAME="value")` starts Python. Importing PyTorch there takes some seconds."""
    return run_python
