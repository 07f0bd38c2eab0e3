"""Reading users' files with clear errors, and writing ours so that a crash never leaves half of one."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline.errors import PipelineError

PathLike = str | os.PathLike[str]


def absolute(path: PathLike, base: Path = Path()) -> Path:
    """Expand `~`, and take a relative path from `base`. Links are not followed."""
    return (base / os.path.expanduser(path)).absolute()  # noqa: PTH111 - Path.expanduser raises on "~name"


def require_file(path: Path, max_bytes: int) -> None:
    """Refuse anything but a readable regular file of 1 to `max_bytes` bytes."""
    try:
        if not path.is_file():
            problem = "is not a regular file" if path.exists() else "does not exist"
            raise PipelineError(f"{path} {problem}. Check the path.")
        size = path.stat().st_size
        path.open("rb").close()
    except OSError as error:
        raise PipelineError(f"{path} cannot be read: {error.strerror}.") from None
    if size == 0:
        raise PipelineError(f"{path} is empty. Save or download it again.")
    if size > max_bytes:
        raise PipelineError(f"{path} has {size:,} bytes, and the limit for such a file is {max_bytes:,}.")


def first_bytes(path: Path, count: int) -> bytes:
    """Return the start of a file, by which to recognise it, or no bytes if it cannot be read."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(count)
    return b""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write inside the block into an error that names `path`."""
    try:
        yield
    except OSError as error:
        raise PipelineError(f"{path} cannot be written: {error.strerror}. Free space or use another folder.") from None


def write_atomically(path: Path, content: bytes) -> None:
    """Write to a hidden file and rename it, so that `path` has either its old content or all of the new."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def as_json(content: object) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()


def write_json(path: Path, content: object) -> None:
    write_atomically(path, as_json(content))


def safe_name(text: str, max_length: int = 80) -> str:
    """Return a file name that resembles `text`, and cannot leave its folder or mean anything to a shell."""
    return re.sub(r"[^A-Za-z0-9_=,.-]+", "_", text)[:max_length].strip("._-") or "run"
