#!/usr/bin/env python3
"""Set the project up on Linux, Windows or macOS, and then run one of its tasks.

    python make.py train [SETTINGS]     fit a material
    python make.py test [PYTEST ARGS]   run the tests; also test-quick and test-full
    python make.py lint
    python make.py gpu-check [FOLDER]   test and time a GPU, and write the results into that folder
    python make.py setup                only install what training needs

The packages go into .venv, or into the folder that the variable VENV names. What pip cannot install is installed by
the system's package manager, where that needs no password. Otherwise the command for it is printed.

This file needs only the standard library, and starts on a Python that is too old for the project.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent
IS_WINDOWS = sys.platform == "win32"
VENV = Path(os.environ.get("VENV") or ROOT / ".venv").absolute()
PROGRAMS = VENV / ("Scripts" if IS_WINDOWS else "bin")
PYTHON = str(PROGRAMS / ("python.exe" if IS_WINDOWS else "python"))
CONSTRAINTS = ROOT / "constraints.txt"

PYTHON_VERSIONS = ("3.13", "3.12", "3.11")
PYTORCH_INDEX = "https://download.pytorch.org/whl"
FIRST_DRIVER_OF_CUDA_13 = 580
FIRST_DRIVER_OF_BLACKWELL = 570
# Compute capabilities. PyTorch's build for CUDA 12.6 has no code for Blackwell, and later ones none for old GPUs.
FIRST_BLACKWELL = 10.0
OLDEST_GPU_AFTER_CUDA_12_6 = 7.5
TRITON_FOR_WINDOWS = "triton-windows>=3.7,<3.8"  # the Triton that the PyTorch of constraints.txt was built with
NPM_PACKAGES = {"three": "0.188.0", "gltf-validator": "2.0.0-dev.3.10"}  # for the tests
TEST_MARKS = {"test": [], "test-quick": ["-m", "not slow and not full"], "test-full": ["-m", ""]}


class Missing(Exception):
    """Something that the user has to install. The message says how."""


def as_typed(command: list[str]) -> str:
    """Return a command as it is typed into this system's shell."""
    return subprocess.list2cmdline(command) if IS_WINDOWS else shlex.join(command)


def output_of(*command: str) -> str | None:
    """Return what a command prints, or None if it fails or does not exist."""
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=ROOT)
    except OSError:
        return None
    return result.stdout.strip() if result.returncode == 0 else None


def run(*command: str) -> None:
    if subprocess.call(command, cwd=ROOT) != 0:
        raise SystemExit(f"This failed: {as_typed(list(command))}")


# The system's packages.


class Need(NamedTuple):
    """Something that pip cannot install, with its packages for each package manager.

    `{python}` stands for Python's version, and `{llvm}` for the newest of apt's libLLVM that suits Dr.Jit.
    """

    what: str
    apt: str
    dnf: str
    brew: str = ""
    winget: str = ""


VENV_MODULE = Need("Python's venv module", apt="python{python}-venv", dnf="python3-pip", brew="python@{python}")
# Dr.Jit does not even import without libatomic, which minimal images lack.
LLVM = Need(
    "LLVM", "libatomic1 {llvm}", "libatomic llvm-libs", brew="llvm@20", winget="--id LLVM.LLVM --version 20.1.8"
)
COMPILER = Need("A C and C++ compiler with Python's headers", "g++ python{python}-dev", "gcc-c++ python3-devel")
SHADER_TOOLS = Need(
    "Mesa, glslang or Chromium",
    apt="libegl1 libgl1 libegl-mesa0 libgl1-mesa-dri mesa-vulkan-drivers libvulkan1 glslang-tools chromium",
    dnf="mesa-libEGL mesa-libGL mesa-dri-drivers mesa-vulkan-drivers vulkan-loader glslang chromium",
)


def newest_apt_llvm() -> str:
    """Debian's and Ubuntu's default LLVM can be too old, so take the newest on offer of those that suit Dr.Jit."""
    offered = (output_of("apt-cache", "pkgnames", "libllvm") or "").split()
    return max((name for name in offered if re.fullmatch(r"libllvm(1[5-9]|2[01])", name)), default="libllvm19")


def install_command(need: Need, python: str) -> list[str]:
    """Return the command that installs it on this system, without `sudo`, or none if its package manager is unknown."""
    version = output_of(python, "-c", "import sys; print('%d.%d' % sys.version_info[:2])")
    if IS_WINDOWS:
        return ["winget", "install", "--exact", *need.winget.split()] if need.winget else []
    if sys.platform == "darwin":
        return ["brew", "install", *need.brew.format(python=version).split()] if need.brew else []
    if shutil.which("apt-get"):
        packages = need.apt.format(python=version, llvm=newest_apt_llvm())
        return ["apt-get", "install", "-y", "--no-install-recommends", *packages.split()]
    return ["dnf", "install", "-y", *need.dnf.split()] if shutil.which("dnf") else []


def ensure(need: Need, is_there: Callable[[], bool], python: str = PYTHON) -> None:
    """Install something if it is missing and we may. Otherwise raise `Missing`."""
    if is_there():
        return
    sudo = ["sudo"] if sys.platform == "linux" and os.geteuid() != 0 else []
    may_install = not sudo or output_of("sudo", "-n", "true") is not None
    if may_install and sys.platform == "linux" and shutil.which("apt-get"):
        subprocess.call([*sudo, "apt-get", "update", "-qq"])
    command = install_command(need, python)
    if not command:
        raise Missing(f"{need.what} is missing. Install it with your system's package manager, then run this again.")

    has_manager = shutil.which(command[0]) is not None
    if may_install and has_manager:
        print(f"Installing what is missing ({need.what}): {as_typed(sudo + command)}", flush=True)
        subprocess.call(sudo + command)
        if is_there():
            return
    manager = "" if has_manager else f"\nThat takes {command[0]}, which is missing too."
    raise Missing(f"{need.what} is missing. Install it, then run this again:\n    {as_typed(sudo + command)}{manager}")


def installed_llvm() -> Path | None:
    """Return the library where LLVM's installer for Windows or Homebrew has put it. Dr.Jit does not look there."""
    places = []
    if IS_WINDOWS:
        places = [Path(os.environ.get("PROGRAMFILES", "C:/Program Files"), "LLVM/bin/LLVM-C.dll")]
    elif sys.platform == "darwin":
        places = [Path(output_of("brew", "--prefix") or "/opt/homebrew", "opt", LLVM.brew, "lib/libLLVM.dylib")]
    return next((place for place in places if place.is_file()), None)


def site_packages() -> Path:
    return next(VENV.glob("Lib/site-packages" if IS_WINDOWS else "lib/python*/site-packages"))


def point_at_llvm(library: Path) -> None:
    """Have the environment's Python tell Dr.Jit where LLVM is. It runs each line of a .pth file when it starts."""
    line = f"import os; os.environ.setdefault('DRJIT_LIBLLVM_PATH', {str(library)!a})\n"
    (site_packages() / "drjit_llvm.pth").write_text(line, "ascii")


def has_llvm() -> bool:
    """Tell whether Dr.Jit has a usable LLVM, after pointing it at one that it would not find."""
    if library := installed_llvm():
        point_at_llvm(library)
    return output_of(PYTHON, "-c", "from pipeline.runtime import llvm_problem; print(llvm_problem())") == "None"


def ensure_llvm() -> None:
    given = os.environ.get("DRJIT_LIBLLVM_PATH")
    if not given:
        ensure(LLVM, has_llvm)
    elif not has_llvm():
        raise Missing(f"DRJIT_LIBLLVM_PATH={given} is not a usable LLVM library. Correct or unset it.")


def has_compiler() -> bool:
    headers = output_of(PYTHON, "-c", "import sysconfig; print(sysconfig.get_path('include'))")
    has_c = shutil.which(os.environ.get("CC", "gcc")) or shutil.which("clang")
    return bool(has_c and shutil.which(os.environ.get("CXX", "c++")) and Path(headers or "", "Python.h").is_file())


def ensure_compiler() -> None:
    """See to the compiler that `torch.compile` needs, and on Linux also Triton."""
    if IS_WINDOWS and not shutil.which("cl"):
        raise Missing(
            "Microsoft's C++ compiler is not on the PATH. Use an x64 Native Tools Command Prompt, after this:\n"
            '    winget install --exact --id Microsoft.VisualStudio.2022.BuildTools --override "--passive '
            '--add Microsoft.VisualStudio.Workload.VCTools --includeRecommended"'
        )
    if sys.platform == "darwin" and output_of("xcode-select", "--print-path") is None:
        raise Missing("Apple's compiler is missing. Install it, then run this again:\n    xcode-select --install")
    if sys.platform == "linux":
        ensure(COMPILER, has_compiler)


def has_shader_tools() -> bool:
    drivers = ("vulkan/icd.d/lvp_icd*.json", "glvnd/egl_vendor.d/*mesa.json")
    has_programs = shutil.which("glslangValidator") and (shutil.which("chromium") or shutil.which("chromium-browser"))
    return bool(has_programs) and all(any(Path("/usr/share").glob(pattern)) for pattern in drivers)


def if_possible(ensure_it: Callable[[], None], otherwise: str) -> None:
    try:
        ensure_it()
    except Missing as missing:
        print(f"{missing}\nUntil then, {otherwise}.", file=sys.stderr)


# Python's packages.


def suitable_python() -> str:
    """Return this interpreter if the project runs on it, and otherwise another on which it does."""
    if f"{sys.version_info.major}.{sys.version_info.minor}" in PYTHON_VERSIONS:
        return sys.executable
    for version in PYTHON_VERSIONS:
        command = ["py", f"-{version}"] if IS_WINDOWS else [f"python{version}"]
        if found := output_of(*command, "-c", "import sys; print(sys.executable)"):
            return found
    commands = {"win32": "winget install --exact --id Python.Python.3.13", "darwin": "brew install python@3.13"}
    remedy = f":\n    {commands[sys.platform]}" if sys.platform in commands else "."
    raise Missing(f"Python 3.11, 3.12 or 3.13 is needed. Install one, then run this again{remedy}")


def nvidia_driver() -> int | None:
    """Return the major version of the NVIDIA driver, or None if there is no such GPU."""
    found = re.match(r"\d+", output_of("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader") or "")
    return int(found[0]) if found else None


def compute_capability() -> float | None:
    """Return that of the first NVIDIA GPU, such as 8.6, or None if its driver does not tell."""
    found = re.match(r"\d+\.\d", output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader") or "")
    return float(found[0]) if found else None


def cuda_build(driver: int, capability: float | None) -> str:
    """Return the build of PyTorch that this driver runs, and that has code for this GPU."""
    if capability and capability < OLDEST_GPU_AFTER_CUDA_12_6:
        return "cu126"
    if driver >= FIRST_DRIVER_OF_CUDA_13:
        return "cu130"
    may_be_blackwell = capability >= FIRST_BLACKWELL if capability else driver >= FIRST_DRIVER_OF_BLACKWELL
    return "cu129" if may_be_blackwell else "cu126"


def cuda_packages(driver: int, capability: float | None = None) -> list[list[str]]:
    """Return the arguments of each `pip install` that a GPU needs on Windows, where PyPI's PyTorch has no CUDA."""
    build = cuda_build(driver, capability)
    pinned = next(line for line in CONSTRAINTS.read_text("utf-8").splitlines() if line.startswith("torch=="))
    return [[f"{pinned}+{build}", "--index-url", f"{PYTORCH_INDEX}/{build}"], [TRITON_FOR_WINDOWS]]


def stamp(name: str) -> Path:
    """Return the empty file whose date says when this set of packages was installed."""
    return VENV / f".{name}"


def is_up_to_date(name: str) -> bool:
    changed = max(file.stat().st_mtime for file in (ROOT / "pyproject.toml", CONSTRAINTS))
    return stamp(name).exists() and stamp(name).stat().st_mtime >= changed


def ensure_cuda_packages(driver: int) -> None:
    if is_up_to_date("cuda"):
        return
    for arguments in cuda_packages(driver, compute_capability()):
        command = [PYTHON, "-m", "pip", "install", *arguments]
        if subprocess.call(command) != 0:
            remedy = f"This installs it:\n    {as_typed(command)}"
            if driver < FIRST_DRIVER_OF_CUDA_13:
                remedy += f"\nOr update the NVIDIA driver to {FIRST_DRIVER_OF_CUDA_13} or later, and run this again."
            raise Missing(f"A package for the GPU could not be installed. {remedy}")
    stamp("cuda").touch()


def point_at_project() -> None:
    """Name the project's folder in ASCII. pip writes it in UTF-8, which older Pythons on Windows misread."""
    for file in site_packages().glob("*neural_bsdf_pipeline*.pth"):
        file.write_text(f"import sys; sys.path.append({str(ROOT)!a})\n", "ascii")


def ensure_packages(for_development: bool) -> None:
    if not any(PROGRAMS.glob("pip*")):
        python = suitable_python()
        ensure(VENV_MODULE, lambda: output_of(python, "-c", "import ensurepip") is not None, python)
        run(python, "-m", "venv", str(VENV))
    elif output_of(PYTHON, "-c", "import pip") is None:
        raise Missing(
            f"The environment {VENV} is broken, most likely since the Python that made it was upgraded or removed. "
            "Delete that folder, then run this again."
        )
    if IS_WINDOWS and (driver := nvidia_driver()):
        if_possible(lambda: ensure_cuda_packages(driver), "training uses the CPU")

    name = "dev" if for_development else "train"
    if not is_up_to_date(name):
        print(f"Installing the packages into {VENV}. This takes some minutes.", flush=True)
        project = ".[dev]" if for_development else "."
        run(PYTHON, "-m", "pip", "install", "--quiet", "-c", CONSTRAINTS.name, "-e", project)
        if not str(ROOT).isascii():
            point_at_project()
        run(PYTHON, "-m", "compileall", "-q", "pipeline")  # as pip does for a package that is not editable
        stamp(name).touch()
        stamp("train").touch()


def ensure_npm_packages() -> None:
    """Without npm, the tests that need three.js or Khronos's validator are skipped."""
    npm = shutil.which("npm")
    if npm and not all((VENV / "node_modules" / name).exists() for name in NPM_PACKAGES):
        packages = [f"{name}@{version}" for name, version in NPM_PACKAGES.items()]
        run(npm, "install", "--silent", "--no-save", "--prefix", str(VENV), *packages)


# The tasks.


def hand_over(*arguments: str) -> None:
    """Run Python in our place. An interrupt is then its own, so a fit can save its checkpoint first."""
    sys.stdout.flush()
    if not IS_WINDOWS:
        os.execv(PYTHON, [PYTHON, *arguments])
    signal.signal(signal.SIGINT, lambda *_: None)
    raise SystemExit(subprocess.call([PYTHON, *arguments]))


def set_up(for_development: bool = False) -> None:
    ensure_packages(for_development)
    ensure_llvm()
    if sys.platform == "linux" and nvidia_driver():
        if_possible(ensure_compiler, "training uses the CPU")


def train(arguments: list[str]) -> None:
    set_up()
    if "engine=compiled" in arguments and not (IS_WINDOWS and nvidia_driver()):
        ensure_compiler()
    hand_over("-m", "pipeline.train", *arguments)


def set_up_for_slow_tests() -> None:
    ensure_npm_packages()
    if sys.platform == "linux":
        ensure_compiler()
        ensure(SHADER_TOOLS, has_shader_tools)
    else:
        if_possible(ensure_compiler, "the tests that need it are skipped")


def test(task: str, arguments: list[str]) -> None:
    set_up(for_development=True)
    if task != "test-quick":
        set_up_for_slow_tests()
    os.chdir(ROOT)
    hand_over("-m", "pytest", "-n", "2", "--dist", "worksteal", *TEST_MARKS[task], *arguments)


def lint() -> None:
    ensure_packages(for_development=True)
    run(PYTHON, "-m", "ruff", "check", ".")
    run(PYTHON, "-m", "ruff", "format", "--check", ".")
    run(PYTHON, "-m", "mypy")
    run(str(PROGRAMS / "lint-imports"))


def gpu_check(folder: str = "outputs") -> None:
    """Install nothing: take the project's environment if there is one, and otherwise the interpreter at hand."""
    python = PYTHON if Path(PYTHON).exists() else suitable_python()
    raise SystemExit(subprocess.call([python, str(ROOT / "scripts/gpu-check"), str(Path(folder, "gpu-check.json"))]))


def main(task: str = "", *arguments: str) -> None:
    if task == "train":
        train(list(arguments))
    elif task in TEST_MARKS:
        test(task, list(arguments))
    elif task == "gpu-check" and len(arguments) <= 1:
        gpu_check(*arguments)
    elif task == "lint" and not arguments:
        lint()
    elif task == "setup" and not arguments:
        set_up()
    else:
        print(__doc__)
        raise SystemExit(0 if task in ("-h", "--help") else 2)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Missing as missing:
        raise SystemExit(str(missing)) from None
