"""Finding the files that a document names, whose names may have backslashes, the wrong letter case, or UDIM tiles.

If an absolute path is not there, its end is looked for beside the document.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pipeline.references.materialx.graph import ImageFile

# An asset keeps its documents in a folder such as materials/ or looks/wood/, and names its images from its own root.
# That is looked for so many folders higher. A name with no folder in it could more easily be a stranger's.
LEVELS_TO_ROOT = 8
LEVELS_TO_ROOT_OF_BARE_NAME = 1
TILE_PATTERNS = {"<udim>": r"(?P<udim>1\d{3})", "<uvtile>": r"u(?P<u>\d+)_v(?P<v>\d+)"}


class FoundImage(NamedTuple):
    place: str  # a path, or a member of a zip
    tile: tuple[int, int] = (0, 0)  # how many squares of uv it lies to the right of the first, and above it


def _find_in_any_case(path: Path) -> Path | None:
    """Find a file whose name may be in the wrong letter case, as in libraries that were made on Windows."""
    if path.exists():
        return path
    folder = _find_in_any_case(path.parent) if path.parent != path else None
    if not folder or not folder.is_dir():
        return None
    if path.name == "..":
        return folder / ".."
    return next((file for file in sorted(folder.iterdir()) if file.name.casefold() == path.name.casefold()), None)


def _find_file(path: Path) -> Path | None:
    with suppress(OSError):
        found = _find_in_any_case(path)
        return found if found and found.is_file() else None
    return None


def find_beside(document: Path, name: str) -> Path | None:
    """Find a file that a document names."""
    return _find_file(document.parent / name.replace("\\", "/"))


def _has_tiles(name: str) -> bool:
    return any(token in name.casefold() for token in TILE_PATTERNS)


def _matching(name: str, places: Iterable[tuple[str, str]]) -> list[FoundImage]:
    """Return the places that have this name, in which a token stands for any tile. Each is (its name, the place)."""
    pattern = re.escape(name.casefold())
    for token, digits in TILE_PATTERNS.items():
        pattern = pattern.replace(token, digits, 1)
    found = []
    for candidate, place in places:
        if match := re.fullmatch(pattern, candidate.casefold()):
            numbers = {key: int(digits) for key, digits in match.groupdict().items()}
            up, right = divmod(numbers.get("udim", 1001) - 1001, 10)
            found.append(FoundImage(place, (right + numbers.get("u", 1) - 1, up + numbers.get("v", 1) - 1)))
    return found


def _search(image: ImageFile, find: Callable[[str], list[FoundImage]]) -> list[FoundImage]:
    """Look beside the document, beside the included one that names the image, and then in the asset's root."""
    name = image.name.replace("\\", "/")
    levels = LEVELS_TO_ROOT if "/" in posixpath.normpath(name) else LEVELS_TO_ROOT_OF_BARE_NAME
    folders = [".", image.folder.replace("\\", "/"), *("../" * level for level in range(1, levels + 1))]
    names = [posixpath.join(folder, name) for folder in folders]
    if re.match(r"([A-Za-z]:)?/", name):  # It is a path on its author's machine, whose end may be beside the document.
        parts = list(filter(None, name.split("/")[1:]))
        names += ["/".join(parts[start:]) for start in range(len(parts))]
    return next(filter(None, map(find, names)), [])


def find_in_folder(folder: Path, image: ImageFile) -> list[FoundImage]:
    """Find an image of a document that is in this folder."""

    def find(name: str) -> list[FoundImage]:
        path = folder / name
        if not _has_tiles(path.name):
            file = _find_file(path)
            return [FoundImage(str(file))] if file else []
        with suppress(OSError):
            parent = _find_in_any_case(path.parent)
            return _matching(path.name, ((file.name, str(file)) for file in sorted(parent.iterdir()))) if parent else []
        return []

    return _search(image, find)


def find_in_zip(members: Mapping[str, str], folder: str, image: ImageFile) -> list[FoundImage]:
    """Find an image of a document that is in this folder of a zip. `members` are by their names with slashes."""
    return _search(image, lambda name: _matching(posixpath.normpath(posixpath.join(folder, name)), members.items()))
