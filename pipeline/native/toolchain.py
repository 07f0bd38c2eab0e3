"""Compiling a plugin against the installed wheels, as cpp/CMakeLists.txt does, but with no CMake."""

import importlib.metadata
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pipeline.errors import PipelineError
from pipeline.runtime import available_cores

NANOBIND_VERSION = "2.13.0"  # that of Mitsuba's wheel, whose headers include nanobind's and do not bring them
LIBRARY_SUFFIX = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")
FLAGS = ("-std=c++17", "-O2", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing")
MATH_FLAGS = ("-fno-math-errno", "-fno-trapping-math")  # neither changes a result
MAX_ERROR_LENGTH = 2000


def package_folder(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    if not (spec and spec.origin):
        raise PipelineError(f"The package {name} is not installed.")
    return Path(spec.origin).parent


def _words_of(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise PipelineError(f"The environment variable {variable} cannot be split into words: {error}.") from None


def _compiler() -> list[str]:
    if sys.platform == "win32":
        raise PipelineError("On Windows, install CMake and Visual Studio's C++ build tools, and build it with them.")
    chosen = _words_of("CXX")
    for program, *options in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        found = shutil.which(program)
        if found:
            return [str(Path(found).absolute()), *options]
    problem = f"CXX names {chosen[0]}, which was not found" if chosen else "none was found"
    raise PipelineError(
        f"to=mitsuba needs a C++ compiler, and {problem}. Install g++ or clang: `apt install g++`, "
        "`dnf install gcc-c++`, or on macOS `xcode-select --install`."
    )


def _include_folders() -> list[Path]:
    try:
        version = importlib.metadata.version("nanobind")
    except importlib.metadata.PackageNotFoundError:
        version = "none"
    if version != NANOBIND_VERSION:
        raise PipelineError(
            f"to=mitsuba needs the headers of nanobind {NANOBIND_VERSION}, and the installed version is {version}. "
            f'Install them with pip install ".[native]", or pip install nanobind=={NANOBIND_VERSION}.'
        )
    folders = [package_folder(name) / "include" for name in ("mitsuba", "drjit", "nanobind")]
    folders.append(package_folder("nanobind") / "ext/robin_map/include")
    for folder in folders:
        if not folder.is_dir():
            raise PipelineError(
                f"to=mitsuba needs the headers in {folder}, which is missing. "
                "Install the wheels of mitsuba, drjit and nanobind from PyPI, which have them."
            )
    return folders


def _compile_flags() -> list[str]:
    flags = [*FLAGS, *MATH_FLAGS]
    # These must be what the wheel was built with, since the layout of Mitsuba's classes depends on them.
    backends = ("LLVM", "EMBREE", "AUTODIFF", "METAL" if sys.platform == "darwin" else "CUDA")
    flags += [f"-DMI_ENABLE_{backend}" for backend in backends]
    if platform.machine() == "x86_64":
        flags.append("-march=haswell")
    for folder in _include_folders():
        flags += ["-isystem", str(folder)]
    return [*flags, *_words_of("CXXFLAGS")]


def _run(command: Sequence[str], folder: Path) -> None:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise PipelineError(f"{command[0]} cannot be run: {error.strerror}.") from None
    if done.returncode:
        raise PipelineError(
            f"{command[0]} could not build the plugin. It needs C++17 with its standard library: install g++, "
            f"or name another compiler in CXX. It said:\n{done.stderr[:MAX_ERROR_LENGTH].strip()}\n"
        )


def build(folder: Path) -> bytes:
    """Compile the files that a folder's sources.txt names, side by side, and return the library."""
    compiler = _compiler()
    flags = _compile_flags()
    sources = (folder / "sources.txt").read_text("utf-8").split()
    libraries = [f"-L{package_folder(name)}" for name in ("mitsuba", "drjit")]
    libraries += ["-lmitsuba", "-ldrjit-core", "-ldrjit-extra"]  # Mitsuba has loaded these before it loads a plugin

    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(available_cores()) as pool:
        scratch = Path(temporary)
        commands = [[*compiler, *flags, "-c", str(folder / source), "-o", f"{source}.o"] for source in sources]
        list(pool.map(lambda command: _run(command, scratch), commands))
        objects = [f"{source}.o" for source in sources]
        _run([*compiler, *flags, "-shared", *objects, *libraries, "-o", "library"], scratch)
        return (scratch / "library").read_bytes()
