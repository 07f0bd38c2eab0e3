"""Splits the name of each image into the texture set that it belongs to and the kind of map that it is.

The names are those of ambientCG, Poly Haven, Substance, Poliigon, Quixel, Fab, Unity, Unreal, Blender and glTF
exporters.
"""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from pipeline.readers.pbr_maps.kinds import COLOR_SPACE_NAMES, JOINED_KINDS, KINDS, PREVIEW_FOLDERS, Slot

IMAGE_SUFFIXES = (".png", ".exr", ".tif", ".tiff", ".tga", ".bmp", ".webp", ".jpg", ".jpeg")  # the better first
MAX_PHRASE_WORDS = 12  # of the longest name in the tables

_KIND_BY_NAME = {name: key for key, kind in KINDS.items() for name in kind.names.split()}
_KIND_BY_LETTER = {letter: key for key, kind in KINDS.items() for letter in kind.letters.split()}
_COLOR_SPACE_BY_NAME = {name: space for space, names in COLOR_SPACE_NAMES.items() for name in names.split()}

_WORD = re.compile(r"\d+[kK](?![a-z])|\d+|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+")
_SIZE = re.compile(r"\d+k")
_FORMAT = re.compile(r"jpe?g|png|exr")
# These may follow the name of a map: a size, a number, a bit depth, a format or a level of detail.
_QUALIFIER = re.compile(r"\d+k?|k|x|px|bits?|var|lod|hires|jpe?g|png|exr|tiff?|tga|map|tex|texture")
# Poliigon ends every name with its workflow, as in Tiles_COL_2K_METALNESS.
_WORKFLOW = re.compile(r"(.*_[A-Z]+\d*_(?:\d+K|HIRES)(?:_LOD\d+)?)_(?:METALNESS|SPECULAR)")
_UDIM_TILE = re.compile(r"1(?!000)\d{3}")
_UV_TILE = re.compile(r"(.*)[._](u\d+_v\d+)", re.IGNORECASE)
# Blender repeats the start of the name, as in Pot_Metallic-Pot_Roughness.
_REPEATED_START = re.compile(r"(.+[_ .]).+?-\1")


@dataclass(frozen=True)
class MapName:
    """What the name of one image says about it."""

    file: str
    kind: str | None  # a key of KINDS, or None if the name does not say
    folders: tuple[str, ...]
    set_words: tuple[str, ...]
    sizes: tuple[str, ...] = ()  # such as 2k
    variant: tuple[str, ...] = ()  # the numbers that follow the name of the map
    tile: str | None = None
    color_space: str | None = None
    is_abbreviated: bool = False

    @property
    def unsized_set_name(self) -> str:
        return "/".join([*self.folders, "".join(self.set_words)]).strip("/")

    @property
    def set_name(self) -> str:
        return "@".join([self.unsized_set_name, *self.sizes])

    @property
    def roles(self) -> dict[str, Slot]:
        return dict(KINDS[self.kind].roles) if self.kind else {}

    @property
    def is_from_unreal(self) -> bool:
        return PurePosixPath(self.file).name.startswith(("T_", "TX_"))


def words_of(text: str) -> list[str]:
    """Split at separators, at capitals and around numbers: `Wall_BaseColor2` gives wall, base, color and 2."""
    return [word.lower() for word in _WORD.findall(text)]


def _without_sizes(words: Sequence[str]) -> tuple[str, ...]:
    return tuple(word for word in words if not _SIZE.fullmatch(word) and not _FORMAT.fullmatch(word))


def _phrases(words: Sequence[str], end: int) -> list[tuple[int, str]]:
    """The start and the text of each run of words that stops at `end`, the longest first."""
    return [(start, "".join(words[start:end])) for start in range(max(end - MAX_PHRASE_WORDS, 0), end)]


def _whole_name(file: str) -> MapName:
    """The reading in which all of the name is the name of a set."""
    path = PurePosixPath(file)
    words = words_of(path.stem)
    folders = tuple(name for name in path.parent.parts if name.lower() != "textures")
    return MapName(file, None, folders, _without_sizes(words), sizes=tuple(filter(_SIZE.fullmatch, words)))


def _readings_of_stem(whole: MapName, stem: str) -> list[MapName]:
    """Every way to split `stem` into a set, a map and qualifiers. The longest name of a map comes first."""
    if uv_tile := _UV_TILE.fullmatch(stem):
        stem = uv_tile[1]
        whole = dataclasses.replace(whole, tile=uv_tile[2].lower())
    words = words_of(stem)
    separate_parts = re.split(r"[\W_]+", stem.lower())[1:]

    # Take qualifiers off the end, until the name of a map shows.
    end = len(words)
    while end > 0:
        phrases = _phrases(words, end)
        color_spaces = [(start, text) for start, text in phrases if text in _COLOR_SPACE_BY_NAME]
        if color_spaces:
            end, text = color_spaces[0]
            whole = dataclasses.replace(whole, color_space=_COLOR_SPACE_BY_NAME[text])
            continue

        readings = []
        for start, text in phrases:
            is_letter = text in _KIND_BY_LETTER and text in separate_parts
            kind = _KIND_BY_LETTER[text] if is_letter else _KIND_BY_NAME.get(text)
            if kind:
                set_words = _without_sizes(words[:start])
                readings.append(dataclasses.replace(whole, kind=kind, set_words=set_words, is_abbreviated=is_letter))
        if readings:
            return readings

        end -= 1
        if not _QUALIFIER.fullmatch(words[end]):
            break
        if _UDIM_TILE.fullmatch(words[end]):
            whole = dataclasses.replace(whole, tile=words[end])
        if words[end].isdigit():
            whole = dataclasses.replace(whole, variant=(words[end], *whole.variant))
    return []


def _joined_readings(whole: MapName, stem: str) -> list[MapName]:
    """The readings of an image that Blender has packed from several, and named after all of them."""
    repeated = _REPEATED_START.match(stem)
    if not repeated:
        return []
    start = repeated[1]
    parts = [_readings_of_stem(whole, start + rest) for rest in stem.removeprefix(start).split(f"-{start}")]
    kinds = {reading.kind for readings in parts for reading in readings}
    for needed, kind in JOINED_KINDS:
        if needed <= kinds:
            return [dataclasses.replace(reading, kind=kind, sizes=reading.sizes[:1]) for reading in parts[-1]]
    return []


def _readings(whole: MapName) -> list[MapName]:
    if any(folder.lower() in PREVIEW_FOLDERS for folder in whole.folders):
        return [dataclasses.replace(whole, kind="preview")]
    stem = PurePosixPath(whole.file).stem
    workflow = _WORKFLOW.fullmatch(stem)
    if workflow and (readings := _readings_of_stem(whole, workflow[1])):
        return readings
    return _joined_readings(whole, stem) or _readings_of_stem(whole, stem)


def _agreeing_readings(wholes: list[MapName]) -> list[MapName]:
    """For each image, the reading that puts it in the likeliest set.

    `rusty_metal_rough` may be the roughness of `rusty_metal`, or the packed map of `rusty`. The other images decide.
    """
    readings = [_readings(whole) for whole in wholes]
    every_reading = [reading for options in readings for reading in options]
    members = Counter(name.unsized_set_name for name in [*every_reading, *wholes])
    with_color = {name.unsized_set_name for name in every_reading if "base_color" in name.roles}
    with_color |= {whole.unsized_set_name for whole in wholes}

    # A colour map whose name has only one reading proves that its set exists.
    certain = [options[0] for options in readings if len(options) == 1]
    proven = {name.unsized_set_name for name in certain if "base_color" in name.roles and not name.is_abbreviated}

    def support(name: MapName) -> tuple[int, bool, int]:
        proven_length = len(name.set_words) if name.unsized_set_name in proven else -1
        return proven_length, name.unsized_set_name in with_color, members[name.unsized_set_name]

    return [max(options, key=support, default=whole) for whole, options in zip(wholes, readings, strict=True)]


def _without_stray_letters(names: list[MapName]) -> list[MapName]:
    """`Wall_A` and `Wall_B` alone are two pictures, and say nothing about maps."""
    kinds_by_set: dict[str, set[str]] = {}
    for name in names:
        if name.kind and name.kind != "preview":
            kinds_by_set.setdefault(name.unsized_set_name, set()).add(name.kind)

    def is_stray(name: MapName) -> bool:
        return name.is_abbreviated and not name.is_from_unreal and len(kinds_by_set[name.unsized_set_name]) < 2

    return [_whole_name(name.file) if is_stray(name) else name for name in names]


def place_all(files: Iterable[str]) -> list[MapName]:
    """Read the names of all images of a folder, in alphabetical order.

    An image that is named just as a set is that set's colour map if it has none, and otherwise its preview.
    """
    wholes = [_whole_name(file) for file in sorted(files)]
    names = _without_stray_letters(_agreeing_readings(wholes))

    maps = [name for name in names if name.kind and name.kind != "preview"]
    titles = {"".join(name.set_words) for name in maps} - {""}
    folder_titles = {"".join(words_of(name.folders[-1])) for name in maps if name.folders}
    colorless = {name.set_name for name in maps} - {name.set_name for name in maps if "base_color" in name.roles}
    for index, whole in enumerate(wholes):
        title = "".join(whole.set_words)
        if title in titles or (title in folder_titles and names[index].kind is None):
            is_color = whole.set_name in colorless
            names[index] = dataclasses.replace(whole, kind="bare" if is_color else "preview")
    return names
