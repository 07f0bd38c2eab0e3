"""A folder or a zip, as a list of the images in it."""

import zipfile
import zlib
from itertools import islice
from pathlib import Path, PurePosixPath

from pipeline.errors import PipelineError, cause_of, did_you_mean
from pipeline.readers.pbr_maps.names import IMAGE_SUFFIXES

MAX_FILES = 4096
MAX_IMAGE_BYTES = 2**30
UNREADABLE_SUFFIXES = (".dds", ".ktx", ".ktx2", ".basis", ".psd", ".hdr", ".tx", ".gif", ".avif", ".heic", ".jxl")


def _list_files(path: Path) -> list[str]:
    try:
        if path.is_dir():
            found = (file for pattern in ("*", "*/*", "*/*/*") for file in path.glob(pattern))
            return [file.relative_to(path).as_posix() for file in islice(found, 16 * MAX_FILES)]
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except (OSError, zipfile.BadZipFile) as error:
        raise PipelineError(f"{path} cannot be read ({cause_of(error)}). Download it again.") from None


def _is_hidden(file: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(file).parts)


class ImageFolder:
    """The images in a zip, or in a folder and the folders one or two levels inside it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        files = [file for file in _list_files(path) if not _is_hidden(file)]
        self.images = [file for file in files if file.lower().endswith(IMAGE_SUFFIXES)]
        self.unreadable_images = sorted(file for file in files if file.lower().endswith(UNREADABLE_SUFFIXES))
        if len(self.images) > MAX_FILES:
            raise PipelineError(f"{path} has over {MAX_FILES:,} images. Name the folder of one texture set.")

    def read(self, name: str) -> bytes:
        try:
            if self.path.is_dir():
                with (self.path / name).open("rb") as file:
                    content = file.read(min((self.path / name).stat().st_size, MAX_IMAGE_BYTES + 1))
            else:
                with zipfile.ZipFile(self.path) as archive, archive.open(name) as member:
                    content = member.read(MAX_IMAGE_BYTES + 1)
        except (OSError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error, EOFError) as error:
            remedy = " Save or download it again." if name in self.images else did_you_mean(name, self.images)
            raise PipelineError(f"{self.path}: {name} cannot be read ({cause_of(error)}).{remedy}") from None
        if len(content) > MAX_IMAGE_BYTES:
            raise PipelineError(f"{self.path}: {name} is past the limit of {MAX_IMAGE_BYTES:,} bytes for an image.")
        return content
