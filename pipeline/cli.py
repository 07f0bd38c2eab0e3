"""Mends a command line: what Hydra would misread or refuse is put into Hydra's own terms."""

import glob
import os
import re
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from pipeline.readers.formats import MATERIAL_SUFFIXES, TABLE_SUFFIXES, listings_in

# Hydra's grammar rejects accents and brackets in a bare value, and reads 007 as a number.
TEXT_KEYS = (
    *("bsdf.path", "bsdf.id", "resume", "init", "run", "runs", "material", "scene", "out", "name", "labels"),
    *("hydra.run.dir", "hydra.sweep.dir"),
)
LIST_KEYS = ("run", "labels")  # These may also be a list of texts.
FIXED_KEYS = "hydra.job.config.override_dirname.exclude_keys"
FILE_NAME_KEYS = r"bsdf\.((.+\.)?filename|maps\.\w+(\.file)?)"  # these are text too
SWEEP_FLAGS = ("-m", "--multirun", "hydra.mode=MULTIRUN")


def _material_files(value: str) -> list[str]:
    """Expand a folder or a pattern into the materials that it stands for, so that a sweep fits each of them."""
    path = os.path.expanduser(value)  # noqa: PTH111 - Path.expanduser raises on "~name"
    if Path(path).is_file() or (Path(path).is_dir() and listings_in(Path(path))):
        return [value]
    is_folder = Path(path).is_dir()
    found = map(str, Path(path).iterdir()) if is_folder else glob.glob(path, recursive=True)  # noqa: PTH207
    visible = sorted(name for name in found if not Path(name).name.startswith("."))

    # A pattern that finds folders means texture sets, which also come as archives.
    folders = list(filter(os.path.isdir, visible))
    if folders and not is_folder and "**" not in path:
        return folders + [name for name in visible if name.lower().endswith(".zip")]

    files = [name for name in visible if Path(name).suffix.lower() in MATERIAL_SUFFIXES]
    keras_descriptions = {name.removesuffix(".h5") + ".json" for name in visible if name.endswith(".h5")}
    files = [name for name in files if name not in keras_descriptions]
    # Beside other materials, a .csv is far likelier to be a catalogue than a table of samples.
    return [name for name in files if Path(name).suffix.lower() not in TABLE_SUFFIXES] or files or [value]


def _needs_quotes(name: str, value: str) -> bool:
    if name not in TEXT_KEYS and not re.fullmatch(FILE_NAME_KEYS, name):
        return False
    is_quoted = value.startswith(("'", '"'))
    is_dictionary = name.startswith("bsdf.maps.") and value.startswith("{")
    return not (value in ("", "null") or is_quoted or is_dictionary)


def _escape_interpolations(text: str) -> str:
    """Keep OmegaConf from reading `${` as a reference to another setting."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _listed_paths(text: str) -> list[str]:
    """Split a list at its commas, but for those inside a path that exists, such as the folder of a sweep's job."""
    pieces = text.split(",")
    paths = []
    while pieces:
        joined = [",".join(pieces[:count]).strip() for count in range(1, len(pieces) + 1)]
        count = max((count for count, path in enumerate(joined, start=1) if _exists(path)), default=1)
        paths.append(joined[count - 1])
        del pieces[:count]
    return [path for path in paths if path]


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))  # noqa: PTH110, PTH111 - these never raise


def _quoted(texts: list[str]) -> str:
    return ",".join(QuotedString(text, Quote.single).with_quotes() for text in texts)


def quote_text(argument: str, is_sweep: bool) -> str:
    """Quote the value of a `key=value` argument whose key takes text, unless the user has quoted it."""
    key, _, value = argument.partition("=")
    name = key.lstrip("+")
    if not _needs_quotes(name, value):
        return argument

    is_list = value.startswith("[") and value.endswith("]") and not (is_sweep or _exists(value))
    if name in LIST_KEYS and is_list:
        if value[1:].lstrip().startswith(("'", '"')):
            return argument
        return f"{key}=[{_quoted([_escape_interpolations(path) for path in _listed_paths(value[1:-1])])}]"

    values = [value]
    if not name.startswith("hydra."):  # in Hydra's own keys, ${...} is meant
        if is_sweep and not _exists(value):
            values = value.split(",")
        if is_sweep and name == "bsdf.path":
            values = [file for pattern in values for file in _material_files(pattern)]
        values = [_escape_interpolations(text) for text in values]
    return f"{key}={_quoted(values)}"


def _fixed_key(argument: str) -> str | None:
    """Return the argument's key if it gives one value, and None if it sweeps over several or is no override."""
    try:
        override = OverridesParser.create().parse_override(argument)
    except HydraException:
        return None  # Hydra itself will complain of what does not parse
    return None if override.is_sweep_override() else override.key_or_group


def _without_fixed_keys_in_folder_names(arguments: list[str]) -> list[str]:
    """Tell Hydra to name a sweep's folders by the settings that vary, and not by those that all jobs have."""
    keys = [_fixed_key(argument) for argument in arguments]
    fixed = [key for key in keys if key is not None]
    if not fixed:
        return arguments
    first = keys.index(fixed[0])  # overrides must stand together, with no flag between them
    exclusion = f"{FIXED_KEYS}=[{','.join(map(repr, fixed))}]"
    return [*arguments[:first], exclusion, *arguments[first:]]


def _mended(argument: str, is_sweep: bool) -> str:
    if argument == "hydra/sweeper=optuna":
        return "hydra/sweeper=search"
    # Naming an optimizer chooses its whole preset.
    argument = re.sub(r"^optimizer\.name=", "optimizer=", argument)
    argument = quote_text(argument, is_sweep)
    # A user's network may take `width` too, and Hydra refuses to add a key that is already there.
    argument = re.sub(r"^\+(?=(model|optimizer)\.)", "++", argument)
    # These dictionaries start empty, so every key in them is a new one.
    return re.sub(r"^(?=(vary|bsdf\.maps)\.)", "+", argument)


def _without_shell_quotes(argument: str) -> str:
    """Take off the single quotes that a POSIX shell would, and cmd.exe keeps: around an argument, or a pattern."""
    if whole := re.fullmatch(r"'([^']+=[^']*)'", argument):
        return whole[1]
    pattern = re.fullmatch(r"bsdf\.path='([^']*\*[^']*)'", argument)
    return f"bsdf.path={pattern[1]}" if pattern else argument


def as_meant(arguments: list[str]) -> list[str]:
    """Return the command line as Hydra must see it in order to do what the user meant."""
    arguments = [_without_shell_quotes(argument) for argument in arguments]
    is_sweep = any(flag in arguments for flag in SWEEP_FLAGS)
    keys = [argument.partition("=")[0] for argument in arguments]
    meant = [_mended(argument, is_sweep) for argument in arguments]

    # A path or an id implies the preset `file`.
    file_keys = [key for key in keys if key in ("bsdf.path", "bsdf.id")]
    if file_keys and "bsdf" not in keys:
        meant.insert(keys.index(file_keys[0]), "bsdf=file")
    if "bsdf=file" in meant:  # the keys of principled, which a folder of maps takes, are not in file.yaml
        meant = [re.sub(r"^(?=bsdf\.(?!(type|path|id|parameters|maps)=)\w+=)", "+", argument) for argument in meant]

    if is_sweep and FIXED_KEYS not in keys:
        return _without_fixed_keys_in_folder_names(meant)
    return meant
