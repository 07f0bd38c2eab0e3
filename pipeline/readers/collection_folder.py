"""Tells a folder of material files from a texture set, and lists the members of the former."""

import logging
from pathlib import Path, PurePosixPath

from pipeline.errors import PipelineError, listed
from pipeline.readers.formats import MATERIAL_SUFFIXES, TABLE_SUFFIXES
from pipeline.readers.pbr_maps.image_folder import ImageFolder
from pipeline.readers.pbr_maps.names import place_all, words_of

log = logging.getLogger(__name__)

# Beside materials, a table is far likelier to be a catalogue than a member, and a zip to be their download.
LEFT_OUT_SUFFIXES = (*TABLE_SUFFIXES, ".zip")


def _names(files: list[Path]) -> str:
    return ", ".join(file.name for file in files)


def _is_texture_set(images: list[str], materials: list[Path]) -> bool:
    """Whether the images are maps, which makes the other files their metadata, and not pictures of those files."""
    titles = {tuple(words_of(file.stem)) for file in materials}
    roles_by_set: dict[str, set[str]] = {}
    for name in place_all(images):
        # The name of the material may itself end like a map's, as brushed_metal does.
        words = tuple(words_of(PurePosixPath(name.file).stem))
        is_thumbnail = any(words[:length] in titles for length in range(len(name.set_words) + 1, len(words) + 1))
        if name.roles and not name.folders and not is_thumbnail:
            roles_by_set.setdefault(name.set_name, set()).update(name.roles)

    # Among several material files, one picture with a map's name is not enough.
    needed_roles = 1 if len(materials) == 1 else 2
    return any(len(roles) >= needed_roles for roles in roles_by_set.values())


def member_files(path: Path) -> list[Path]:
    """The members of the collection in a folder, or nothing if it is no collection. The log names what is left out."""
    visible = sorted(file for file in path.iterdir() if not file.name.startswith("."))
    candidates = [file for file in visible if file.suffix.lower() in MATERIAL_SUFFIXES]
    left_out = [file for file in candidates if file.suffix.lower() in LEFT_OUT_SUFFIXES]
    keras_sidecars = {file.with_suffix(".json") for file in candidates if file.suffix.lower() == ".h5"}
    members = [file for file in candidates if file.suffix.lower() not in LEFT_OUT_SUFFIXES]
    members = [file for file in members if file.with_suffix(file.suffix.lower()) not in keras_sidecars]
    if not candidates:
        return []

    images = ImageFolder(path).images
    if not members and not images:
        names = listed([file.name for file in left_out])
        raise PipelineError(
            f"{path} holds no texture maps, and a collection takes no tables or zips: {names}. "
            "Name one of them, or fit each in a sweep with -m."
        )
    if not members:
        return []
    if _is_texture_set(images, members):
        level = logging.INFO if len(members) == 1 else logging.WARNING  # a download often has one file of metadata
        log.log(level, f"{path} is read as a set of maps. These files in it are not used: {_names(members)}.")
        return []

    if left_out:
        log.warning(
            f"A collection takes no tables or zips, so these are left out: {_names(left_out)}. "
            "A table of samples can be added after the fit, with pipeline.load(RUN).join(FILE)."
        )
    if pictures := sorted(image for image in images if "/" not in image):
        log.info(f"{path} is read as a collection. These images in it are not used: {', '.join(pictures)}.")
    return members
