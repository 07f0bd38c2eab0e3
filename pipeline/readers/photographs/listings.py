"""The file that lists a flat sample's photographs with their lamps: an RTI dome's `.lp`, or a `capture.json`.

In an `.lp` file, Windows paths, names with spaces, a wrong count and vectors of any length are all read.
"""

import json
import logging
import math
import os
import re
import unicodedata
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from pipeline.errors import PipelineError, cause_of, did_you_mean, listed
from pipeline.files import require_file
from pipeline.readers.formats import CAPTURE_FILE, listings_in
from pipeline.readers.photographs.images import PHOTO_SUFFIXES
from pipeline.readers.text import is_number, open_text, to_number

log = logging.getLogger(__name__)

MAX_BYTES = 2**23
FROM_ABOVE = (0.0, 0.0, 1.0, 0.0)
# A name, which may have spaces, and three more cells. Spreadsheets put commas or semicolons between them.
ROWS = (
    re.compile(r"(.+?)[\s;]+([^\s;]+)[\s;]+([^\s;]+)[\s;]+([^\s;]+)"),
    re.compile(r"(.+?)[\s,]+([^\s,]+)[\s,]+([^\s,]+)[\s,]+([^\s,]+)"),
)
LONGEST_LINE = 1024
LOWEST_CAMERA = 0.1  # of the sample's width. From lower down, no lens would see all of it.


class Entry(NamedTuple):
    """One photograph. Its camera and its lamp are as `Capture` has them."""

    file: Path
    camera: tuple[float, ...]
    lamp: tuple[float, ...]


class Listing(NamedTuple):
    path: Path
    entries: list[Entry]
    size: float = 1.0  # the sample's width
    mask: Path | None = None


def name_key(name: str) -> str:
    """Return what two spellings of a file's name have in common."""
    return unicodedata.normalize("NFC", name).casefold()


class _Images:
    """The images beside a listing, and in the folders there. A listing's paths are often those of another computer."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        files = sorted(file for pattern in ("*", "*/*") for file in folder.glob(pattern))
        self.all = [file for file in files if file.suffix.lower() in PHOTO_SUFFIXES and not file.name.startswith(".")]
        self.by_stem: dict[str, list[Path]] = {}
        for file in self.all:
            self.by_stem.setdefault(name_key(file.stem), []).append(file)

    def find(self, written: str, where: str) -> Path | None:
        """Return the image at that path; or else the one that is most like it, of those with the same stem."""
        path = PureWindowsPath(written)
        places = [self.folder / path.as_posix()]
        if not places[0].is_relative_to(self.folder):  # The folder may be an edited copy of the one that is named.
            places = [self.folder / path.parent.name / path.name, self.folder / path.name, *places]
        if found := next(filter(os.path.isfile, places), None):  # Path.is_file raises on a very long name.
            return found

        def likeness(file: Path) -> tuple[bool, ...]:
            same_folder = name_key(file.parent.name) == name_key(path.parent.name)
            return name_key(file.suffix) == name_key(path.suffix), same_folder, file.parent == self.folder

        candidates = self.by_stem.get(name_key(path.stem), []) or self.by_stem.get(name_key(path.name), [])
        best = [file for file in candidates if likeness(file) == max(map(likeness, candidates))]
        if len(best) > 1:
            raise PipelineError(f"{where}: {written} may be {best[0]} or {best[1]}. Write its path from that file.")
        return best[0] if best else None

    @property
    def mask(self) -> Path | None:
        masks = [file for file in self.by_stem.get("mask", []) if file.parent == self.folder]
        if len(masks) > 1:
            raise PipelineError(f"{self.folder} has two masks, {masks[0].name} and {masks[1].name}. Remove one.")
        return masks[0] if masks else None


def _place(numbers: Any, is_point: bool, where: str) -> tuple[float, ...]:
    is_vector = isinstance(numbers, list) and len(numbers) == 3 and all(type(x) in (int, float) for x in numbers)
    if not (is_vector and all(abs(x) < 1e15 for x in numbers)):
        raise PipelineError(f"{where} is {numbers!r:.80}, and not three numbers.")
    if numbers[2] <= 0:
        raise PipelineError(f"{where} is {numbers}, which is not above the sample. z must point to the camera.")
    length = 1.0 if is_point else math.hypot(*numbers)
    return (*(x / length for x in numbers), float(is_point))


def _lp_rows(path: Path) -> list[tuple[int, str, list[float]]]:
    """Return the line, the name and the vector of each row."""
    with open_text(path) as file:
        lines = [(number, line.strip().rstrip(",; \t")) for number, line in enumerate(file, 1)]
    rows = []
    count = None
    comments = []
    for number, line in (numbered for numbered in lines if numbered[1]):
        matches = (pattern.fullmatch(line) for pattern in ROWS if len(line) < LONGEST_LINE)
        match = next((match for match in matches if match and all(map(is_number, match.groups()[1:]))), None)
        if line.startswith(("#", "//")):
            comments.append(number)
        elif match:
            rows.append((number, match[1].strip("\"' ,"), [to_number(cell) for cell in match.groups()[1:]]))
        elif line.isdecimal() and count is None and not rows:
            count = int(line)
        else:
            raise PipelineError(f"{path}, line {number}: {line!r:.80} is not a file's name and then x, y and z.")
    if comments:
        log.info(f"{path}: these lines are comments: {listed(comments)}.")
    if count not in (None, len(rows)):
        log.warning(f"{path} says that it has {count} rows, and it has {len(rows)}. The rows count.")
    return rows


def _read_lp(path: Path, images: _Images) -> Listing:
    entries = []
    missing = []
    for line, name, vector in _lp_rows(path):
        where = f"{path}, line {line}"
        if file := images.find(name, where):
            entries.append(Entry(file, FROM_ABOVE, _place(vector, False, f"{where}: the lamp")))
        else:
            missing.append(name)
    if len(missing) > len(entries):
        raise PipelineError(f"{path} names images that are not in its folder: {listed(missing)}.")
    if missing:
        log.warning(f"{path} names images that are not in its folder, so their rows are left out: {listed(missing)}.")
    return Listing(path, entries, mask=images.mask)


def _require_keys(entries: object, needed: tuple[str, ...], optional: tuple[str, ...], where: str) -> dict[str, Any]:
    if not isinstance(entries, dict):
        raise PipelineError(f"{where} is not an object with the keys {', '.join(needed)}.")
    if absent := [key for key in needed if key not in entries]:
        raise PipelineError(f'{where} has no "{absent[0]}".{did_you_mean(absent[0], list(entries))}')
    return {key: value for key, value in entries.items() if key not in (*needed, *optional)}


def _read_json(path: Path, images: _Images) -> Listing:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise PipelineError(f"{path} cannot be read: {cause_of(error)}") from None
    unused = _require_keys(content, ("size", "photos"), ("mask",), str(path))
    size = content["size"]
    if type(size) not in (int, float) or not 0 < size < 1e15:
        raise PipelineError(f'{path}: "size" is {size!r:.80}. Give the sample\'s width, in the unit of the places.')
    if not isinstance(content["photos"], list):
        raise PipelineError(f'{path}: "photos" is not a list.')

    def image(name: object, where: str) -> Path:
        if file := isinstance(name, str) and images.find(name, where):
            return file
        raise PipelineError(f"{where} names {name!r:.200}, which is not in its folder.")

    entries = []
    for number, photo in enumerate(content["photos"], 1):
        where = f"{path}, photo {number}"
        unused |= _require_keys(photo, ("file", "camera", "light"), (), where)
        camera, lamp = (_place(photo[key], True, f'{where}: "{key}"') for key in ("camera", "light"))
        entries.append(Entry(image(photo["file"], where), camera, lamp))
    if entries and max(entry.camera[2] for entry in entries) < LOWEST_CAMERA * size:
        log.warning(f'{path}: every camera almost touches a sample whose "size" is {size:g}. Give both in one unit.')
    if unused:
        log.warning(f"{path}: these keys are not used: {listed(list(unused))}.")
    return Listing(path, entries, size, image(content["mask"], str(path)) if content.get("mask") else images.mask)


def read_listing(path: Path) -> Listing:
    """Read a listing, or the one in a folder. The log names the images there that it leaves out."""
    if path.is_dir():
        found = listings_in(path)
        if len(found) > 1:
            raise PipelineError(f"{path} has {listed([file.name for file in found])}. Name one of them in bsdf.path.")
        (path,) = found
    require_file(path, MAX_BYTES)
    images = _Images(path.parent)
    listing = (_read_json if path.name.lower() == CAPTURE_FILE else _read_lp)(path, images)

    files = [entry.file for entry in listing.entries]
    names, counts = np.unique([str(file) for file in files], return_counts=True)
    if (counts > 1).any():
        raise PipelineError(f"{path} names {names[counts.argmax()]} twice. Remove one of the two rows.")
    folders = {file.parent for file in files}
    used = {*files, listing.mask}
    if unlisted := [file.name for file in images.all if file.parent in folders and file not in used]:
        log.warning(f"{path} does not name these images, so they are not used: {listed(unlisted)}.")
    return listing
