"""Which files a command may replace: those that it wrote itself, and that nobody has edited since.

A command notes the digests of what it writes in a manifest beside those files. Every other file is the user's.
"""

import hashlib
import itertools
import json
import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import PipelineError
from pipeline.files import first_bytes, write_atomically, write_json, writing

log = logging.getLogger(__name__)

MAX_MANIFEST_BYTES = 2**26
HEAD_BYTES = 2**16

Content = bytes | Path  # of a file: its bytes, or another file to copy


def digest_of(content: Content) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    try:
        with content.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise PipelineError(f"{content} cannot be read: {error.strerror}.") from None


def is_taken(path: Path) -> bool:
    return path.is_symlink() or path.exists()


def present_digest(path: Path) -> str | None:
    """Return the digest of what is at a path: None for nothing, and "" for what is no file."""
    if not is_taken(path):
        return None
    return digest_of(path) if path.is_file() else ""


def set_aside(file: Path, label: str) -> Path:
    """Rename a file to a free name that ends in `.LABEL` or `.LABELN`, and return that."""
    places = (file.with_name(f"{file.name}.{label}{number or ''}") for number in itertools.count())
    place = next(place for place in places if not is_taken(place))
    with writing(place):
        return file.rename(place)


@dataclass(frozen=True)
class Outputs:
    """The files that one command writes into one folder."""

    folder: Path
    command: str

    @property
    def manifest(self) -> Path:
        return self.folder / f".{self.command}-outputs.json"

    def _digests(self) -> dict[str, list[str]]:
        """Return the digests that each of our files may have, by its name."""
        try:
            manifest = json.loads(first_bytes(self.manifest, MAX_MANIFEST_BYTES))
            return {name: list(digests) for name, digests in manifest["sha256"].items()}
        except (ValueError, LookupError, TypeError, AttributeError):
            return {}

    def require_replaceable(self, names: Iterable[str], earlier: tuple[str, bytes]) -> None:
        """Refuse, before any work is done, if one of these names is that of a user's file.

        Earlier releases wrote no manifest. `earlier` is a file that they wrote, and a pattern by which it is known.
        Beside such a file, nothing is refused, and `write` keeps what it cannot vouch for.
        """
        witness, pattern = earlier
        with writing(self.folder):
            digests = self._digests()
            if not digests and re.match(pattern, first_bytes(self.folder / witness, HEAD_BYTES)):
                return
            theirs = [
                name for name in names if present_digest(self.folder / name) not in (None, *digests.get(name, ()))
            ]
        if theirs:
            raise PipelineError(
                f"This would overwrite {', '.join(theirs)} in {self.folder}, which pipeline.{self.command} did not "
                "write, or which has been edited since. Rename or move that, or use another folder."
            )

    def write(self, files: Mapping[str, Content]) -> None:
        """Write these files. A file in their way that is not ours is kept under another name."""
        digests = self._digests()
        changed = {}
        for name, content in files.items():
            path = self.folder / name
            digest = digest_of(content)
            with writing(path):
                present = present_digest(path)
            if present not in (None, digest, *digests.get(name, ())):
                log.warning(f"{path} may have been edited, and is kept as {set_aside(path, 'old').name}.")
                present = None
            digests[name] = sorted({digest, present or digest})
            if present != digest or path.is_symlink():
                changed[path] = content

        # The manifest knows the old content too, so a failure from here on is harmless.
        write_json(self.manifest, {"sha256": digests})
        for path, content in changed.items():
            write_atomically(path, content if isinstance(content, bytes) else content.read_bytes())

    def remove(self, name: str) -> None:
        """Take away a file that is out of date."""
        path = self.folder / name
        if present_digest(path) in (None, *self._digests().get(name, ())):
            path.unlink(missing_ok=True)
        else:
            log.warning(f"{path} is out of date, and is kept as {set_aside(path, 'old').name}.")
