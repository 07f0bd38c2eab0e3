"""What differs between Linux, Windows and macOS: their shells, their paths, and how things are installed."""

import ctypes
import locale
import re
import shlex
import sys
from pathlib import Path

WINDOWS_MAX_PATH = 259  # characters, unless an administrator has allowed more


def is_windows() -> bool:
    return sys.platform == "win32"


def _quoted_for_windows(word: str) -> str:
    """Double quotes are the only ones that both cmd.exe and PowerShell take off."""
    if re.fullmatch(r"[\w.:/=+-]+", word):
        return word
    escaped = re.sub(r'(\\*)("|\Z)', lambda found: 2 * found[1] + ('\\"' if found[2] else ""), word)
    return f'"{escaped}"'


def as_typed(*words: object) -> str:
    """Return some words of a command line as they are typed into this system's shell."""
    quote = _quoted_for_windows if is_windows() else shlex.quote
    return " ".join(quote(str(word)) for word in words)


def room_in(folder: Path) -> int:
    """Return how many characters a relative path may have inside this folder."""
    return WINDOWS_MAX_PATH - len(str(folder.absolute())) - 1 if is_windows() else sys.maxsize


def read_paths_as_utf8() -> None:
    """Let Mitsuba open a file under a folder such as José.

    It hands its paths to the C library as UTF-8, and Windows's reads them in an old code page unless it is told not to.
    """
    if is_windows():
        locale.setlocale(locale.LC_CTYPE, ".UTF-8")


def skip_native_teardown() -> None:
    """Let the process end as soon as Python has shut down, with its files closed and its status set.

    PyTorch's C++ libraries would go on to free their tables of operators, for a tenth of a second. Only glibc lets us
    prevent that: it calls the latest of its exit handlers first, and hands it the status.
    """
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    if libc and hasattr(libc, "on_exit"):
        libc.fflush(None)
        libc.on_exit(libc._exit, None)


def how_to_get_llvm() -> str:
    """Return the steps that give Dr.Jit an LLVM on this system, as part of a sentence."""
    if is_windows():
        return (
            "run `winget install --exact --id LLVM.LLVM --version 20.1.8`, and set DRJIT_LIBLLVM_PATH to "
            r"C:\Program Files\LLVM\bin\LLVM-C.dll"
        )
    if sys.platform == "darwin":
        return "run `brew install llvm@20`, and set DRJIT_LIBLLVM_PATH to /opt/homebrew/opt/llvm@20/lib/libLLVM.dylib"
    return "run `apt-get install libllvm19` or `dnf install llvm-libs`, or point DRJIT_LIBLLVM_PATH at it"
