"""Two ways to run a command line: in this process, which is quick, and in a Python process of its own."""

import atexit
import contextlib
import gc
import importlib
import io
import os
import subprocess
import sys

import cores
import pytest
from helpers import ROOT
from hydra.core.hydra_config import HydraConfig


def child_environment(**variables):
    """The environment of a process that imports this checkout and its test helpers, and sees no GPU."""
    paths = os.pathsep.join(filter(None, [str(ROOT), str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": paths, "CUDA_VISIBLE_DEVICES": "-1"} | cores.NO_SPINNING | variables


def run_python(*arguments, status=0, **environment):
    """Start Python with these arguments, require its exit status, and return its stdout and then its stderr."""
    with cores.all_of_them():
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=child_environment(**environment),
            capture_output=True,
            text=True,
            timeout=600,
        )
    return _checked_output(done.stdout, done.stderr, done.returncode, status)


def run_command(name, *arguments, status=0):
    """Do what `python -m pipeline.NAME ARGUMENTS` does, in this process. It checks and returns as `run_python` does."""
    module = importlib.import_module(f"pipeline.{name}")
    stdout = io.StringIO()
    stderr = io.StringIO()
    found_status = 0
    with (
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        _as_a_process([f"{name}.py", *map(str, arguments)]),
    ):
        try:
            module.main()
        except SystemExit as stop:
            found_status = stop.code or 0

    # Python prints a message that stands in place of an exit status.
    if isinstance(found_status, str):
        print(found_status, file=stderr)
        found_status = 1
    return _checked_output(stdout.getvalue(), stderr.getvalue(), found_status, status)


@contextlib.contextmanager
def _as_a_process(argv):
    """Give a command its arguments, run its exit handlers when it ends, and undo what it set for the process."""
    register = atexit.register
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as at_exit:

        def register_for_the_command(function, *arguments, **keywords):
            if (getattr(function, "__module__", None) or "").startswith("pipeline"):
                return at_exit.callback(function, *arguments, **keywords)
            return register(function, *arguments, **keywords)  # a library's, which later tests still use

        patch.setattr(atexit, "register", register_for_the_command)
        patch.setattr(sys, "argv", argv)
        patch.setattr(sys, "path", list(sys.path))
        patch.setattr(HydraConfig.instance(), "cfg", None)
        at_exit.callback(gc.set_threshold, *gc.get_threshold())
        yield
        gc.collect()  # an exit handler freezes what is left, and a frozen BSDF would join every later render


def _checked_output(stdout, stderr, found_status, status):
    assert found_status == status, stdout + stderr
    assert "Traceback" not in stderr, stderr
    assert "nanobind: leaked" not in stderr, stderr
    return stdout + stderr
