"""The decorator that makes a function into a Hydra command, whose errors end without a traceback."""

import atexit
import contextlib
import functools
import gc
import io
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import CompactHydraException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from pipeline.cli import as_meant
from pipeline.config import CONF_DIR, Settings, TrainConfig, flatten, open_schema, to_dataclass
from pipeline.config.hydra_files import config_files, may_have_users_files
from pipeline.errors import Interrupted, PipelineError
from pipeline.files import safe_name
from pipeline.system import room_in, skip_native_teardown
from pipeline.telemetry import console

Config = TypeVar("Config")
MAX_FOLDER_NAME = 160
ROOM_FOR_A_RUN = 64  # characters: for a job's number, and for the longest path inside its folder


def _folder_name(overrides: str, sweep: str = "") -> str:
    """Name a sweep job's folder by its overrides. Paths keep their last part, and what is too long is left out."""
    longest = min(MAX_FOLDER_NAME, room_in(Path(str(sweep))) - ROOM_FOR_A_RUN)
    kept: list[str] = []
    for override in re.split(r",(?=[+~]*[\w./@]+=)", str(overrides)):
        key, _, value = override.replace("'", "").partition("=")
        name = safe_name(f"{key}={Path(value).name}", len(override))
        if key not in ("resume", "") and len(",".join([*kept, name])) <= longest:
            kept.append(name)
    return ",".join(kept) or "run"


OmegaConf.register_new_resolver("folder_name", _folder_name, replace=True)


class JobFailed(CompactHydraException):
    """Hydra prints its own exceptions without a traceback, and lets a sweep's other jobs go on."""


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


class FolderCheck(Callback):
    """Refuses an output folder that Hydra could not make, and removes one that it made and nobody used."""

    def on_run_start(self, config: DictConfig, **_: object) -> None:
        self.check("hydra.run.dir", config.hydra.run.dir)
        folder = Path(str(config.hydra.run.dir)).absolute()
        if not folder.exists():
            atexit.register(_remove_if_empty, folder)

    def on_multirun_start(self, config: DictConfig, **_: object) -> None:
        self.check("hydra.sweep.dir", config.hydra.sweep.dir)

    def check(self, key: str, folder: str) -> None:
        path = Path(str(folder)).absolute()
        existing = next(place for place in (path, *path.parents) if os.path.exists(place))  # noqa: PTH110 - never raises
        if not existing.is_dir() or not (existing == path or os.access(existing, os.W_OK)):
            raise SystemExit(f"Error: {key}={folder} cannot be made: {existing} is not a writable folder. Use another.")


def typed_keys() -> list[str]:
    """Return the keys and groups that this job's command line sets. `model={width:8}` sets `model.width`."""
    lines = OmegaConf.to_container(HydraConfig.get().overrides.task)
    overrides = OverridesParser.create().parse_overrides(cast(list[str], lines))
    return [key for override in overrides for key in flatten({override.key_or_group: override.value()})]


def settings_of(config: TrainConfig) -> Settings:
    """Return this job's config together with which of its values are the user's own."""
    job = HydraConfig.get()
    search_path = [f"{source.schema}://{source.path}" for source in job.runtime.config_sources]
    overrides = cast(dict[str, list[str]], OmegaConf.to_container(job.overrides))
    chosen_groups = [str(group) for group, option in job.runtime.choices.items() if option]
    files = []
    if may_have_users_files(search_path, chosen_groups):  # Asking Hydra for them takes as long as composing did.
        files = config_files(str(job.job.config_name), overrides["task"], search_path)
    return Settings.of(config, files, typed_keys())


@contextlib.contextmanager
def importing_pytorch() -> Iterator[None]:
    """Keep the garbage collector away from the objects of a long import, which all live as long as the process."""
    if "torch" in sys.modules:  # The process has other objects by now, and those must stay collectable.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _exit_quickly() -> None:
    if "triton" not in sys.modules:  # it would report what is left as leaks
        gc.freeze()
    torch = sys.modules.get("torch")
    if torch and not torch.cuda.is_initialized():  # A GPU's profiler writes its results during the teardown.
        skip_native_teardown()


def _working_directory() -> contextlib.AbstractContextManager[None]:
    """With hydra.job.chdir=true, go back to where the user stood, so that a relative path means what was typed."""
    if HydraConfig.initialized() and HydraConfig.get().job.chdir:
        return contextlib.chdir(HydraConfig.get().runtime.cwd)
    return contextlib.nullcontext()


def _run_job(name: str, function: Callable[[Config], object], composed: DictConfig) -> object:
    """Run one job. A user's mistake ends it with one line, and lets a sweep's other jobs go on."""
    try:
        with _working_directory(), console.phase(f"running pipeline.{name}"):
            return function(to_dataclass(composed))
    except PipelineError as error:
        if not HydraConfig.initialized() or os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        print(f"Error: {error}", file=sys.stderr)
        if HydraConfig.get().mode != RunMode.MULTIRUN:
            raise SystemExit(1) from None
        raise JobFailed(f"Job {HydraConfig.get().job.num} of the sweep failed: {error}") from None


def _run_from_command_line(application: Callable[[], object]) -> object:
    # Searching the libraries' million objects for cycles, on import and at exit, costs most of a second.
    gc.set_threshold(20_000, 50)
    atexit.register(_exit_quickly)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

    sys.argv[1:] = as_meant(sys.argv[1:])
    try:
        return application()
    except KeyboardInterrupt as stop:
        print(str(stop) or "Interrupted.", file=sys.stderr)
        signal_number = stop.signal_number if isinstance(stop, Interrupted) else signal.SIGINT
        raise SystemExit(128 + signal_number) from None  # the shell's status for a signal


def command(name: str, schema: type[Config]) -> Callable[[Callable[[Config], object]], Callable[..., Any]]:
    """Make a function of a `schema` dataclass into the Hydra application that conf/`name`.yaml configures."""
    ConfigStore.instance().store(name=f"{name}_schema", node=open_schema(schema))

    def decorate(function: Callable[[Config], object]) -> Callable[..., Any]:
        @functools.wraps(function)
        def job(composed: DictConfig) -> object:
            return _run_job(name, function, composed)

        application = hydra.main(config_path=str(CONF_DIR), config_name=name, version_base="1.3")(job)

        def main(composed: DictConfig | None = None) -> object:
            if composed is not None:
                return application(composed)
            return _run_from_command_line(application)

        return main

    return decorate
