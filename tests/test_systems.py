"""What Windows and macOS need, as far as any system can check it. scripts/wine-check runs the rest under Wine."""

import ast
import importlib.machinery
import importlib.util
import os
import subprocess
import sys
import types
from pathlib import Path

import filelock
import numpy as np
import pytest
from helpers import ROOT, read_bitmap
from PIL import Image
from stored_models import exported

import pipeline
from pipeline import PipelineError, runtime, system
from pipeline.cli import as_meant
from pipeline.command import _folder_name
from pipeline.training_engines import choice


@pytest.fixture
def on(monkeypatch):
    """`on("win32")` has `pipeline.system`, and nothing else, take this for that system."""
    return lambda name: monkeypatch.setattr(system, "sys", types.SimpleNamespace(platform=name, maxsize=sys.maxsize))


def test_a_printed_command_has_the_quotes_of_the_systems_shell(on):
    words = ["resume=C:\\José Ruiz\\run\\", "a&b", "steps=5"]
    on("win32")
    assert system.as_typed(*words) == '"resume=C:\\José Ruiz\\run\\\\" "a&b" steps=5'
    on("linux")
    assert system.as_typed(*words) == "'resume=C:\\José Ruiz\\run\\' 'a&b' steps=5"


def test_the_single_quotes_that_cmd_keeps_are_taken_off():
    for name in ("a.mtlx", "b.mtlx"):
        Path(name).touch()
    assert as_meant(["'+vary.alpha=[0.1,0.6]'"]) == ["+vary.alpha=[0.1,0.6]"]
    assert "bsdf.path='a.mtlx','b.mtlx'" in as_meant(["-m", "bsdf.path='*.mtlx'"])


def test_no_command_of_the_manual_has_single_quotes():
    lines = [
        line for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")] for line in page.read_text("utf-8").split("\n")
    ]
    commands = [line.partition(" #")[0] for line in lines if line.startswith("python ")]
    assert len(commands) > 20
    assert [command for command in commands if "'" in command] == []


def test_on_windows_a_sweeps_folders_leave_room_for_their_files(on):
    overrides = ",".join(f"model.setting_{number}=1" for number in range(20))
    sweep = Path("s" * (150 - len(str(Path.cwd())))).absolute()
    on("win32")
    job = sweep / f"9999_{_folder_name(overrides, sweep)}"
    assert "model.setting_0=1" in job.name
    assert len(str(job / "events.out.tfevents.1766977047.123456.4194304")) < 260


def test_on_windows_a_refused_run_lets_go_of_its_lock_before_it_deletes_it(on, monkeypatch):
    def unlink_unless_held(path, missing_ok=False):
        if path.name.endswith("lock") and any(lock.is_locked for lock in locks):
            raise PermissionError(path)
        unlink(path, missing_ok)

    def recorded(*arguments, **keywords):
        locks.append(make_lock(*arguments, **keywords))
        return locks[-1]

    locks = []
    unlink, make_lock = Path.unlink, filelock.FileLock
    monkeypatch.setattr(filelock, "FileLock", recorded)
    monkeypatch.setattr(Path, "unlink", unlink_unless_held)
    on("win32")
    with pytest.raises(PipelineError, match="does not exist"):
        pipeline.fit("gone.mtlx", out="run")
    assert locks
    assert not Path("run").exists()


def test_mitsuba_opens_a_file_under_a_folder_with_an_accent():
    file = Path("José 材料/é.png")
    file.parent.mkdir()
    Image.new("RGB", (2, 2), (1, 2, 3)).save(file)
    assert read_bitmap(file)[0, 0].tolist() == [1, 2, 3]


def test_every_text_file_is_opened_with_an_encoding():
    """Without one, Windows takes an old code page."""
    unnamed = []
    for file in ROOT.glob("pipeline/**/*.py"):
        for call in ast.walk(ast.parse(file.read_bytes())):
            method = getattr(getattr(call, "func", None), "attr", None)
            if method in ("read_text", "write_text"):
                position = 1 if method == "write_text" else 0
                if len(call.args) <= position and "encoding" not in [keyword.arg for keyword in call.keywords]:
                    unnamed.append(f"{file.name}:{call.lineno}")
    assert unnamed == []


def test_onnx_indices_have_64_bits_whatever_numpy_prefers(monkeypatch):
    onnx = pytest.importorskip("onnx")

    def as_on_windows(value):
        array = np.asarray(value)
        return array.astype(np.int32) if array.dtype == np.int64 else array

    monkeypatch.setattr(
        "pipeline.exports.onnx_graph.np", types.SimpleNamespace(**vars(np) | {"asarray": as_on_windows})
    )
    onnx.checker.check_model(onnx.load(exported("2-textured", "onnx")), full_check=True)


def test_tritons_own_compiler_will_do_on_windows(on, monkeypatch):
    Path("triton/runtime/tcc").mkdir(parents=True)
    spec = importlib.machinery.ModuleSpec("triton", None, origin=str(Path("triton/__init__.py").absolute()))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: spec)
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    on("win32")
    assert "a C compiler" in choice.toolchain_problem()
    Path("triton/runtime/tcc/tcc.exe").touch()
    assert "compiler" not in (choice.toolchain_problem() or "")


@pytest.mark.parametrize(("name", "manager"), [("win32", "winget"), ("darwin", "brew"), ("linux", "apt-get")])
def test_a_missing_llvm_is_named_with_the_systems_own_command(on, monkeypatch, name, manager):
    monkeypatch.setattr(runtime.dr, "has_backend", lambda backend: False)
    on(name)
    assert [word for word in ("winget", "brew", "apt-get") if word in runtime.llvm_problem()] == [manager]


def test_a_metal_variant_gets_a_notice_and_the_cpu(caplog):
    assert runtime.choose_variant("metal_ad_rgb", torch_has_cuda=False) == "llvm_ad_rgb"
    assert runtime.choose_render_variant("metal_ad_spectral", False, any_colour=True) == "llvm_ad_spectral"
    assert "Apple's GPUs" in caplog.text


# The set-up script.


@pytest.fixture
def make(monkeypatch):
    """`make("win32")`: the script as it is on that system, with an environment in the scratch folder."""

    def load(name):
        monkeypatch.setenv("VENV", "environment")
        spec = importlib.util.spec_from_file_location("make", ROOT / "make.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        module.sys = types.SimpleNamespace(**vars(sys) | {"platform": name})
        module.IS_WINDOWS = name == "win32"
        return module

    return load


@pytest.mark.parametrize(
    ("name", "command"), [("win32", "winget install --exact --id LLVM.LLVM"), ("darwin", "brew install llvm@20")]
)
def test_the_set_up_names_what_it_cannot_install(make, monkeypatch, name, command):
    monkeypatch.setenv("PATH", "")
    script = make(name)
    with pytest.raises(script.Missing, match=f"(?s)LLVM is missing.*{command}"):
        script.ensure(script.LLVM, lambda: False, sys.executable)


def test_the_set_up_points_dr_jit_at_the_llvm_that_an_installer_left(make, monkeypatch):
    library = Path("Programmés/LLVM/bin/LLVM-C.dll").absolute()
    packages = Path("environment/Lib/site-packages")
    for folder in (library.parent, packages):
        folder.mkdir(parents=True)
    library.touch()
    monkeypatch.setenv("PROGRAMFILES", str(library.parents[2]))
    script = make("win32")
    script.point_at_llvm(script.installed_llvm())

    environment = {name: value for name, value in os.environ.items() if name != "DRJIT_LIBLLVM_PATH"}
    start = f"import os, site; site.addsitedir({str(packages)!r}); print(ascii(os.environ['DRJIT_LIBLLVM_PATH']))"
    printed = subprocess.check_output([sys.executable, "-S", "-c", start], env=environment, text=True)
    assert printed.strip() == ascii(str(library))


def test_the_set_up_says_that_an_environment_has_lost_its_python(make):
    script = make("linux")
    script.PROGRAMS.mkdir(parents=True)
    (script.PROGRAMS / "pip").touch()
    with pytest.raises(script.Missing, match=r"is broken.*Delete that folder"):
        script.set_up()


def test_the_cuda_build_suits_the_driver_and_the_gpu(make):
    builds = {(572, 8.6): "cu126", (581, 8.6): "cu130", (576, 12.0): "cu129", (576, None): "cu129", (581, 6.1): "cu126"}
    for (driver, capability), build in builds.items():
        (requirement, _, index), _ = make("win32").cuda_packages(driver, capability)
        assert requirement.startswith("torch==")
        assert requirement.endswith(f"+{build}")
        assert index.endswith(f"/{build}")
