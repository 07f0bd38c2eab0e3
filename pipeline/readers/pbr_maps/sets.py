"""Chooses one texture set, and one of its UDIM tiles, from the images of a folder.

A set borrows the maps that it lacks from shorter names. A shorter name with a colour map of its own lends only to a set
that has only a colour map, or none.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import PipelineError, listed
from pipeline.readers.pbr_maps.kinds import SHARING_WORDS
from pipeline.readers.pbr_maps.names import MapName


@dataclass(frozen=True)
class TextureSet:
    """The images that one material may be made from."""

    own: list[MapName]
    shared: list[MapName]  # these fill only the roles that its own images leave open, the closest match first
    strays: list[MapName]  # the maps of sets that have no colour map, which may have been meant for this one


def _simplified(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))


def _roles(names: Iterable[MapName]) -> set[str]:
    return {role for name in names for role in name.roles}


def _tiles(names: Iterable[MapName]) -> list[str]:
    return sorted({name.tile for name in names if name.tile and name.roles})


def _path_words(name: MapName) -> list[str]:
    words = [*map(str.lower, name.folders), *name.set_words]
    return [word for word in words if word not in SHARING_WORDS]


def _is_shared_with(other: list[MapName], own: list[MapName]) -> bool:
    """Whether the set `other` has maps for the set `own`, as `pot` and `pot_shared` have for `pot_red`."""
    start = _path_words(other[0])
    if _path_words(own[0])[: len(start)] != start:
        return False
    if "base_color" not in _roles(other):
        return True
    # A whole set lends its maps only to one that is plainly a variation of it.
    return _roles(own) == {"base_color"} or "base_color" not in _roles(own)


def _matches(sets: dict[str, list[MapName]], wanted: str) -> list[tuple[str, str | None]]:
    """The sets that `bsdf.id` may mean, each with the tile that it names."""
    wanted = _simplified(wanted)
    matches: list[tuple[str, str | None]] = []
    for set_name, names in sets.items():
        titles = {_simplified(set_name), _simplified(names[0].unsized_set_name)}
        if wanted in titles:
            matches.append((set_name, None))
            continue
        for tile in _tiles(names):
            if wanted in {title + _simplified(tile) for title in (*titles, "")}:
                matches.append((set_name, tile))
    return matches


def _choose(sets: dict[str, list[MapName]], wanted: str | None, path: Path) -> tuple[str, str | None]:
    """The name of one set, and its tile if `wanted` names one."""
    with_color = [set_name for set_name, names in sets.items() if "base_color" in _roles(names)]
    matches: list[tuple[str, str | None]] = [(set_name, None) for set_name in with_color or sets]
    if wanted is not None:
        matches = _matches(sets, wanted)
    matches = [match for match in matches if match[0] in with_color] or matches
    if len(matches) == 1:
        return matches[0]
    problem = f"holds {len(matches)} texture sets" if matches else f"has no texture set {wanted!r}"
    choices = sorted([set_name for set_name, _ in matches] or sets)
    raise PipelineError(f"{path} {problem}. Choose one with bsdf.id=: {listed(choices)}.")


def choose_set(names: list[MapName], wanted: str | None, assigned: Collection[str], path: Path) -> TextureSet:
    """The set that `wanted` names, or the only one. The files in `assigned` have a role already, and make no set."""
    maps = [name for name in names if name.kind not in (None, "preview")]
    sets: dict[str, list[MapName]] = {}
    for name in maps:
        sets.setdefault(name.set_name, []).append(name)
    candidates = {name.set_name: sets[name.set_name] for name in maps if name.roles and name.file not in assigned}
    if not candidates and wanted is None:
        return TextureSet([name for name in maps if not name.roles], [], [])

    set_name, tile = _choose(candidates, wanted, path)
    own = sets.pop(set_name)
    shared: list[MapName] = []
    strays: list[MapName] = []
    for other in sorted(sets.values(), key=lambda other: -len(_path_words(other[0]))):
        if _is_shared_with(other, own):
            shared += other
        elif "base_color" not in _roles(other):
            strays += other

    # Each tile covers another part of the model, so maps of two tiles never belong together.
    tiles = _tiles(own) or _tiles(shared)
    if tile is None and len(tiles) > 1:
        choices = listed([f"{set_name}.{number}".lstrip(".") for number in tiles])
        raise PipelineError(
            f"{path} has {len(tiles)} UDIM tiles, and a fit takes one. Choose it with bsdf.id=: {choices}."
        )
    kept_tiles = [None, tile] if tile else [None, *tiles]
    strays += [name for name in [*own, *shared] if name.tile not in kept_tiles and name.roles]
    own = [name for name in own if name.tile in kept_tiles]
    shared = [name for name in shared if name.tile in kept_tiles]
    return TextureSet(own, shared, strays)
