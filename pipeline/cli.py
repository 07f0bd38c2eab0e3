"""What the commands share: Hydra's set-up, paths on the command line, and errors without tracebacks."""

import atexit
import contextlib
import functools
import gc
import glob
import io
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import CompactHydraException, HydraException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from pipeline.config import CONF_DIR, MATERIAL_SUFFIXES, TABLE_SUFFIXES, TrainConfig, open_schema, to_dataclass
from pipeline.errors import Interrupted, PipelineError
from pipeline.files import safe_name
from pipeline.telemetry import console

# Hydra's grammar rejects accents and brackets in a bare value, and reads 007 as a number.
TEXT_KEYS = (
    *("bsdf.path", "bsdf.id", "resume", "init", "run", "runs", "material", "scene", "out", "name"),
    *("hydra.run.dir", "hydra.sweep.dir"),
)
FIXED_KEYS = "hydra.job.config.override_dirname.exclude_keys"
MAX_FOLDER_NAME = 160


def _folder_name(overrides: str) -> str:
    """A sweep job's overrides, with only the last part of each path. One that does not fit is left out whole."""
    kept: list[str] = []
    for override in re.split(r",(?=[+~]*[\w./@]+=)", str(overrides)):
        key, _, value = override.replace("'", "").partition("=")
        name = safe_name(f"{key}={Path(value).name}", len(override))
        if key not in ("resume", "") and len(",".join([*kept, name])) <= MAX_FOLDER_NAME:
            kept.append(name)
    return ",".join(kept) or "run"


OmegaConf.register_new_resolver("folder_name", _folder_name, replace=True)
# Other commands build on conf/train.yaml.
ConfigStore.instance().store(name="train_schema", node=open_schema(TrainConfig))


class JobFailed(CompactHydraException):
    """Hydra prints its own exceptions without a traceback, and lets a sweep's other jobs go on."""


def _material_files(value: str) -> list[str]:
    """A folder or a pattern stands for the material files in it, and a pattern that finds folders for those."""
    path = os.path.expanduser(value)  # noqa: PTH111 - Path.expanduser raises on "~name"
    if Path(path).is_file():
        return [value]
    found = map(str, Path(path).iterdir()) if Path(path).is_dir() else glob.glob(path, recursive=True)  # noqa: PTH207
    visible = [name for name in found if not Path(name).name.startswith(".")]
    if not Path(path).is_dir() and "**" not in path and (folders := sorted(filter(os.path.isdir, visible))):
        return folders + sorted(name for name in visible if name.lower().endswith(".zip"))  # texture sets
    files = sorted(name for name in visible if Path(name).suffix.lower() in MATERIAL_SUFFIXES)
    files = [name for name in files if not (name.endswith(".json") and f"{name[:-5]}.h5" in visible)]  # Keras's own
    # Beside other materials, a .csv is far likelier to be a catalogue than a table of samples.
    return [name for name in files if Path(name).suffix.lower() not in TABLE_SUFFIXES] or files or [value]


def quote_text(argument: str, is_sweep: bool) -> str:
    """Quote the value of a key in TEXT_KEYS, unless the user has."""
    key, _, value = argument.partition("=")
    name = key.lstrip("+")
    if (
        not (name in TEXT_KEYS or re.fullmatch(r"bsdf\.((.+\.)?filename|maps\.\w+(\.file)?)", name))
        or value in ("", "null")
        or value[0] in "'\"" + "{" * name.startswith("bsdf.maps.")
    ):
        return argument
    is_hydras = name.startswith("hydra.")  # there, ${...} is meant
    values = value.split(",") if is_sweep and not is_hydras and not os.path.exists(value) else [value]  # noqa: PTH110
    if is_sweep and name == "bsdf.path":
        values = [file for value in values for file in _material_files(value)]
    escaped = (value if is_hydras else re.sub(r"(\\*)\$\{", r"\1\1\\${", value) for value in values)
    return f"{key}={','.join(QuotedString(value, Quote.single).with_quotes() for value in escaped)}"


def _fixed_keys(arguments: list[str]) -> list[str]:
    """Those that a sweep gives one value. Hydra itself will complain of what does not parse."""
    keys = []
    for argument in arguments:
        with contextlib.suppress(HydraException):
            override = OverridesParser.create().parse_override(argument)
            keys += [] if override.is_sweep_override() else [override.key_or_group]
    return keys


def as_meant(arguments: list[str]) -> list[str]:
    """The command line, with what Hydra would misread or refuse put in its terms."""
    is_sweep = any(flag in arguments for flag in ("-m", "--multirun", "hydra.mode=MULTIRUN"))
    keys = [argument.partition("=")[0] for argument in arguments]
    meant = [quote_text(re.sub(r"^optimizer\.name=", "optimizer=", argument), is_sweep) for argument in arguments]
    meant = ["hydra/sweeper=search" if argument == "hydra/sweeper=optuna" else argument for argument in meant]
    # A user's network may take `width` too, and Hydra refuses to add a key that is already there.
    meant = [re.sub(r"^\+(?=(model|optimizer)\.)", "++", argument) for argument in meant]
    meant = [re.sub(r"^(?=(vary|bsdf\.maps)\.)", "+", argument) for argument in meant]
    file_keys = [key for key in keys if key in ("bsdf.path", "bsdf.id")]
    if file_keys and "bsdf" not in keys:
        meant.insert(keys.index(file_keys[0]), "bsdf=file")
    if "bsdf=file" in meant:  # the keys of principled, which a folder of maps takes, are not in file.yaml
        meant = [re.sub(r"^(?=bsdf\.(?!(type|path|id|parameters|maps)=)\w+=)", "+", argument) for argument in meant]
    if is_sweep and FIXED_KEYS not in keys and (fixed := _fixed_keys(meant)):
        first = next(index for index, argument in enumerate(meant) if _fixed_keys([argument]))
        meant.insert(first, f"{FIXED_KEYS}=[{','.join(map(repr, fixed))}]")  # overrides must stand together
    return meant


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


class FolderCheck(Callback):
    """Hydra makes the output folder itself, and ends in a traceback when it cannot. It also leaves an unused one."""

    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        self.check("hydra.run.dir", config.hydra.run.dir)
        if not (folder := Path(str(config.hydra.run.dir)).absolute()).exists():
            atexit.register(_remove_if_empty, folder)

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        self.check("hydra.sweep.dir", config.hydra.sweep.dir)

    def check(self, key: str, folder: str) -> None:
        path = Path(str(folder)).absolute()
        existing = next(place for place in (path, *path.parents) if os.path.exists(place))  # noqa: PTH110 - never raises
        if not existing.is_dir() or not (existing == path or os.access(existing, os.W_OK)):
            raise SystemExit(f"Error: {key}={folder} cannot be made: {existing} is not a writable folder. Use another.")


def explicit_keys() -> list[str]:
    """The keys that this job's command line sets."""
    overrides = OmegaConf.to_container(HydraConfig.get().overrides.task) if HydraConfig.initialized() else []
    return [str(override).partition("=")[0].lstrip("+~") for override in overrides or []]


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # it would report what is left as leaks
        gc.freeze()


def command(name: str, schema: type) -> Callable[[Callable[[Any], Any]], Callable[..., Any]]:
    """Make a function of a `schema` dataclass into the Hydra application that conf/`name`.yaml configures."""
    ConfigStore.instance().store(name=f"{name}_schema", node=open_schema(schema))

    def decorate(function: Callable[[Any], Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def job(composed: DictConfig) -> Any:
            # With hydra.job.chdir=true, a relative path still means what the user typed.
            has_moved = HydraConfig.initialized() and HydraConfig.get().job.chdir
            folder = contextlib.chdir(HydraConfig.get().runtime.cwd) if has_moved else contextlib.nullcontext()
            try:
                with folder, console.phase(f"running pipeline.{name}"):
                    return function(to_dataclass(composed))
            except PipelineError as error:
                if not HydraConfig.initialized() or os.environ.get("HYDRA_FULL_ERROR") == "1":
                    raise
                print(f"Error: {error}", file=sys.stderr)
                if HydraConfig.get().mode != RunMode.MULTIRUN:
                    raise SystemExit(1) from None
                raise JobFailed(f"Job {HydraConfig.get().job.num} of the sweep failed: {error}") from None

        application = hydra.main(config_path=str(CONF_DIR), config_name=name, version_base="1.3")(job)

        def main(composed: DictConfig | None = None) -> Any:
            if composed is not None:
                return application(composed)
            # Searching the libraries' million objects for cycles, on import and at exit, costs most of a second.
            gc.set_threshold(20_000, 50)
            atexit.register(_skip_last_collection)
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(errors="backslashreplace")
            sys.argv[1:] = as_meant(sys.argv[1:])
            try:
                return application()
            except KeyboardInterrupt as stop:
                print(str(stop) or "Interrupted.", file=sys.stderr)
                raise SystemExit(128 + (stop.signal_number if isinstance(stop, Interrupted) else 2)) from None

        return main

    return decorate
