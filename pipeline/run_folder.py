"""The names of a run's files, and the checks that keep a run from overwriting anybody else's."""

import dataclasses
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import filelock
import yaml

from pipeline.config import TrainConfig, with_settings
from pipeline.errors import PipelineError, cause_of
from pipeline.files import PathLike, absolute, first_bytes, require_file, write_atomically, writing
from pipeline.system import is_windows

MAX_CONFIG_BYTES = 2**24
LOG_LINE = rb"\d{4}-\d\d-\d\d [\d:,]+ (INFO|WARNING) "
EVENTS_FILE = r"events\.out\.tfevents\.\d+\.\d{6}\.\d+"  # other programs put the host's name in theirs
FINAL_PICTURES = ("final_sphere.png", "final_swatch.png", "final_photographs.png")
# A network that no graph can express is evaluated as part of its run.
EVALUATION_PICTURES = (
    *("evaluation_sphere.png", "evaluation_swatch.png", "albedo.png", "lobes.png"),
    *("levels.png", "ranges.png", "members.png", "held_out.png"),
)


def new_output_folder(label: str) -> Path:
    return absolute(f"outputs/{datetime.now():%Y-%m-%d_%H-%M-%S_%f}_{label}")


def stored_config(settings: dict[str, Any]) -> TrainConfig:
    """Rebuild a config from its stored dictionary.

    The material stays out of OmegaConf, which would read a `${` in its path as an interpolation.
    """
    config = with_settings({key: value for key, value in settings.items() if key != "bsdf"})
    if not isinstance(settings["bsdf"], dict):
        raise PipelineError("bsdf is not a dictionary.")
    return dataclasses.replace(config, bsdf=settings["bsdf"])


def remove_lock(lock: filelock.BaseFileLock) -> None:
    """Delete the file of a lock that we hold, without ever deleting one that another process holds.

    So it is deleted while we hold it, except on Windows, which deletes no file that anybody has open.
    """
    if is_windows():
        lock.release()
    Path(lock.lock_file).unlink(missing_ok=True)


class RunFolder:
    """The paths of one run's files. Making this object touches nothing on disk."""

    def __init__(self, path: PathLike) -> None:
        self.path = absolute(path)
        self.config = self.path / "config.yaml"
        self.model = self.path / "model.safetensors"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.summary = self.path / "summary.json"
        self.log = self.path / "train.log"
        self.error = self.path / "error.txt"
        self.trace = self.path / "trace.json"
        self.evaluation = self.path / "evaluation.json"
        self.search = self.path / ".search.json"  # while size=auto searches
        self.lock = self.path / ".lock"
        self.results = self.path  # of `evaluate` and `render`

    @classmethod
    def finished(cls, path: PathLike | None) -> "RunFolder":
        """Find the run that a `run=` setting names: a run's folder, or a model file wherever it is."""
        if not path:
            raise PipelineError("run is not set. Name a run's folder or a model file: run=outputs/...")
        named = absolute(path)
        folder = cls(named.parent if named.is_file() else named)
        if named.is_file() and named != folder.model:
            folder.model = named
            folder.results = named.with_name(f"{named.stem}-results")  # so they replace none of a run beside it
        if not folder.model.is_file():
            remedy = "Finish it with resume=." if folder.checkpoint.is_file() else "Name the folder of a finished run."
            raise PipelineError(f"run={path} has no {folder.model.name}. {remedy}")
        return folder

    def holds_a_run(self) -> bool:
        """Tell whether a run is here. One that failed before it saved anything does not count."""
        has_results = any(file.exists() for file in (self.model, self.checkpoint, self.summary))
        return has_results or (self.config.exists() and not self.error.exists())

    def contents(self) -> set[Path]:
        with writing(self.path):
            return set(self.path.iterdir()) if self.path.is_dir() else set()

    def _event_files(self) -> list[Path]:
        return [file for file in self.contents() if re.fullmatch(EVENTS_FILE, file.name)]

    def _has_our_log(self) -> bool:
        start = first_bytes(self.log, 64)
        return self.log.is_file() and (not start or re.match(LOG_LINE, start) is not None)

    def log_to_use(self) -> Path:
        """Return the log's path. A train.log that another program writes is left to that program."""
        return self.log if self._has_our_log() or not self.log.exists() else self.path / "fit.log"

    def has_our_config(self) -> bool:
        try:
            self.read_config()
        except PipelineError:
            return False
        return True

    def require_replaceable(self, config: TrainConfig) -> None:
        """Refuse a folder in which a new run would overwrite or delete a file that no earlier attempt wrote."""
        if self._event_files() or self.has_our_config():
            return
        files = [self.config, self.summary, self.evaluation, *(self.path / name for name in FINAL_PICTURES)]
        if not self._has_our_log():  # on a full disk, an attempt may have left its error and no config
            files.append(self.error)
        if config.profile:
            files.append(self.trace)
        if config.model._target_:
            files += [self.path / name for name in EVALUATION_PICTURES]
        names = [file.name for file in files if file.exists()]
        if names:
            raise PipelineError(
                f"A run would overwrite {', '.join(names)} in {self.path}, which no run wrote. Use another folder."
            )

    def discard(self, keep: Collection[Path] = ()) -> None:
        """Remove what a refused run wrote. `keep` has the folder's contents from before it began."""
        for file in (self.config, self.log_to_use(), self.trace, self.search, self.lock, *self._event_files()):
            if file not in keep:
                file.unlink(missing_ok=True)

    @contextmanager
    def locked(self) -> Iterator[filelock.BaseFileLock]:
        """Keep other processes out. The system releases the lock when its process dies, so none is ever stale."""
        lock = filelock.FileLock(self.lock, blocking=False)
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise PipelineError(f"Another process is training in {self.path}. Wait for it, or stop it.") from None
        try:
            yield lock
        finally:
            lock.release()

    def write_config(self, config: TrainConfig) -> None:
        # Unsorted: the order of a material's keys says which child of a blend is which.
        text = yaml.safe_dump(dataclasses.asdict(config), sort_keys=False, allow_unicode=True)
        write_atomically(self.config, text.encode())

    def read_config(self) -> TrainConfig:
        require_file(self.config, MAX_CONFIG_BYTES)
        try:
            return stored_config(dict(yaml.safe_load(self.config.read_bytes())))
        except (yaml.YAMLError, PipelineError, KeyError, TypeError, ValueError) as error:
            raise PipelineError(f"{self.config} is damaged ({cause_of(error)}). Restore it.") from None
