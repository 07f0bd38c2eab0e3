import gc
import os
import re
import subprocess
import sys
from pathlib import Path

import mitsuba as mi
import pytest
import torch

import pipeline
from pipeline.runtime import choose_variant, cuda_problem

ROOT = Path(__file__).resolve().parents[1]
SLOW = (
    "compiled|triton|notebook|bench|test_scenes|test_sweeps|kills|sigterm|terminal|chi2|furnace|prb|every_plugin|"
    "presets_fit|test_textures|test_families|test_delta|writes_latex|keeps_its_highlight|across_its_gaps"
)

torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    """A test is slow if it starts a process, or its name says that it compiles, renders or trains at length."""
    for item in items:
        if "python" in item.fixturenames or re.search(SLOW, item.nodeid):
            item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (problem := cuda_problem(torch.cuda.is_available())):
        pytest.skip(problem)


@pytest.fixture(autouse=True)
def variant(request):
    """The CPU, but for tests marked `gpu`."""
    backend = "cuda" if request.node.get_closest_marker("gpu") else "llvm"
    if request.module.__name__ in ("test_plugin", "test_scenes", "test_textures", "test_delta", "test_families"):
        gc.collect()  # a render compiles every BSDF that is alive
    mi.set_variant(choose_variant(f"{backend}_ad_rgb", torch.cuda.is_available()))
    return mi.variant()


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def fitted(tmp_path_factory):
    """`fitted("gold")`: a preset's run at 4.1M samples, trained once."""
    runs = {}

    def run_of(preset):
        if preset not in runs:
            runs[preset] = pipeline.fit(preset, steps=4000, out=tmp_path_factory.mktemp(preset), quiet=True)
        return runs[preset]

    return run_of


@pytest.fixture
def measured():
    """Files from the RGL database, in the folder that RGL_MATERIALS names."""
    files = sorted(Path(os.environ.get("RGL_MATERIALS", ROOT.parent / "shared/data/rgl")).glob("*_rgb.bsdf"))
    return files or pytest.skip("no measured materials: set RGL_MATERIALS to a folder of RGL .bsdf files")


@pytest.fixture
def python():
    """Run Python in a process of its own."""

    def run(*arguments, status=0, **environment):
        paths = os.pathsep.join(filter(None, [str(ROOT), str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": paths, "CUDA_VISIBLE_DEVICES": ""} | environment
        done = subprocess.run(
            [sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        assert "nanobind: leaked" not in done.stderr
        return done.stdout + done.stderr

    return run
