"""The user's cache folder, which keeps what is slow to make and always comes out the same: kernels, and fitted lobes.

An entry is named by a digest of all that it is made from, so none can be stale. The folder may be deleted at any time.
"""

import functools
import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from pipeline.errors import PipelineError
from pipeline.files import write_atomically

CHECKSUM_BYTES = hashlib.sha256().digest_size


@functools.cache
def code_digest(*patterns: str) -> str:
    """Return text that changes with the code in these files of `pipeline/`."""
    package = Path(__file__).parent
    files = sorted(path for pattern in patterns for path in package.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _path(made_from: Iterable[str | bytes]) -> Path:
    key = hashlib.sha256()
    for part in made_from:
        key.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    # Unlike `Path.home`, `expanduser` does not fail for a user who has no home folder.
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(folder, "neural-bsdf", key.hexdigest())


def cached(make: Callable[[], bytes], *made_from: str | bytes) -> bytes:
    """Return what `make` gives. It is called only if the entry is missing or damaged."""
    path = _path(made_from)
    with suppress(OSError):
        stored = path.read_bytes()
        content = stored[CHECKSUM_BYTES:]
        if hashlib.sha256(content).digest() == stored[:CHECKSUM_BYTES]:
            return content

    content = make()
    private_path = path.with_suffix(f".{os.getpid()}")  # Several runs may be making the same entry.
    # With a read-only home, the next run just makes it again. Windows replaces no file that another run is reading.
    with suppress(PipelineError, OSError):
        write_atomically(private_path, hashlib.sha256(content).digest() + content)
        private_path.replace(path)
    return content
