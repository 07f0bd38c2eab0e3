"""Reading what the setting `init` names: a run, a model file, or a network that NBRDF's authors published."""

from pathlib import Path

from pipeline.config import TrainConfig
from pipeline.errors import PipelineError
from pipeline.files import absolute
from pipeline.materials.material import Material
from pipeline.model.model_file import MODEL_FILE, Model, read_model
from pipeline.readers.measured import nbrdf

KERAS_SUFFIX = ".h5"


def _plain_name(name: str) -> str:
    """RGL's files end in `_rgb`, and their networks may not."""
    return name.lower().removesuffix("_rgb")


def _published_for(material: Material, folder: Path) -> Path | None:
    """Return the Keras file that is named as the material is, or None if the folder has no such files at all."""
    files = [path for path in sorted(folder.iterdir()) if path.suffix.lower() == KERAS_SUFFIX]
    matches = [path for path in files if _plain_name(path.stem) == _plain_name(material.name)]
    if files and len(matches) != 1:
        raise PipelineError(f"init={folder} has {len(matches)} networks for {material.name}. Name one of its files.")
    return matches[0] if matches else None


def model_of_init(config: TrainConfig, material: Material) -> Model:
    assert config.init
    path = absolute(config.init)
    if path.is_dir() and not (path / MODEL_FILE).exists():
        path = _published_for(material, path) or path
    if path.suffix.lower() == KERAS_SUFFIX:
        return nbrdf.read_as_model(path)
    return read_model(path, may_be_uncaptured=bool(config.model._target_))
