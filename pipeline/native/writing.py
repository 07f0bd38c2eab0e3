"""Writing and building a native plugin, for one model or for all those of a scene."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

from pipeline.errors import PipelineError
from pipeline.exports.ownership import require_our_library, write_with_manifest
from pipeline.exports.writing import require_name
from pipeline.files import write_atomically
from pipeline.native import toolchain
from pipeline.native.sources import plugin_files, source_folder
from pipeline.ownership import Content, digest_of
from pipeline.readers.descriptions.scene_file import SceneFile
from pipeline.references.plugins import OUR_PLUGINS
from pipeline.rendering.scenes import SCENE_FILE
from pipeline.runtime import using_variant
from pipeline.scenes.gltf_plain import make_plain
from pipeline.scenes.rewrite import SceneCopy
from pipeline.system import as_typed

log = logging.getLogger(__name__)

VARIANT = "scalar_rgb"


def _write_plugin(model_files: Sequence[Path], out: Path, name: str, more_files: Mapping[str, Content]) -> Path:
    """Write everything but the library first, so that it can be built elsewhere if it cannot be built here."""
    require_name(name)
    place = f"plugins/{name}{toolchain.LIBRARY_SUFFIX}"
    if name == "scene" or (toolchain.package_folder("mitsuba") / place).exists():
        raise PipelineError(f"name={name} is one of Mitsuba's own plugins. Use another name.")
    library = out / place
    require_our_library(library)
    write_with_manifest(out, {**plugin_files(model_files, name), **more_files}, name)
    try:
        write_atomically(library, toolchain.build(out / source_folder(name)))
    except PipelineError as error:
        raise PipelineError(f"{error} The source is in {out}, with a CMakeLists.txt.") from None
    return library


def export_model(model_file: Path, out: Path, name: str) -> Path:
    """Build the plugin of one model, and return the library."""
    library = _write_plugin([model_file], out, name, {})
    command = as_typed("mitsuba", "-m", VARIANT, "-a", out, "SCENE.xml")
    log.info(f'Wrote {library}. With it, `{command}` knows <bsdf type="{name}"/>.')
    return library


def _types(copy: SceneCopy, index: int) -> tuple[str | None, str]:
    """Return a BSDF's type as the copy spells it, which may be a `$name`, and as its source was read."""
    return copy.bsdfs[index].get("type"), copy.scene.nodes[index].props.plugin_name()


def _rename_neural_bsdfs(copy: SceneCopy, name: str) -> list[Path]:
    """Give each neural BSDF of a scene's copy the plugin's name as its type, and return their distinct model files."""
    neural = {element for index, element in copy.bsdfs.items() if "neural" in _types(copy, index)}
    models = {}
    for element in copy.all_elements():
        if element not in neural:
            continue
        filename = element.find("*[@name='filename']")
        if filename is None:
            raise PipelineError(f"{copy.scene.path} has a neural BSDF with no filename. Give it one.")
        element.set("type", name)
        path = copy.assets.get(filename.attrib["value"], Path(filename.attrib["value"]))
        models[digest_of(path)] = path
    return list(models.values())


def _fit_kept_materials(copy: SceneCopy, out: Path) -> None:
    """Make the materials that only Python can run neural, since the `mitsuba` command has no plugin for them.

    The fits go into `out`, unless the scene's conversion has them.
    """
    from pipeline.scenes.conversion import fit_the_rest  # It imports PyTorch.

    path = copy.scene.path
    survey = fit_the_rest(path, out, only=OUR_PLUGINS)
    for index, entry in survey.entries.items():
        if entry.model:
            copy.replace(index, copy.add_asset(out / entry.model))
        elif entry.kind in OUR_PLUGINS:
            raise PipelineError(
                f"The `mitsuba` command has no {entry.kind} plugin, and no fit can stand in for the material "
                f"{entry.name!r} ({entry.outcome}). Give it one of Mitsuba's own BSDFs in a copy of {path}, or render "
                "that with pipeline.render."
            )

    # The survey lists only the parts of a material that it cannot fit whole.
    for element in copy.all_elements():
        if element.get("type") in OUR_PLUGINS:
            raise PipelineError(
                f"The `mitsuba` command has no {element.get('type')} plugin, and {path} has such a material that "
                "cannot be fitted. Give it one of Mitsuba's own BSDFs, or render the scene with pipeline.render."
            )


def export_scene(path: Path, out: Path, name: str) -> Path:
    """Build one plugin for all the models of a scene, and return a copy of the scene that needs only `out`."""
    with using_variant(VARIANT):
        copy = SceneCopy(SceneFile(path, {}))
        missing = [source for source in copy.assets.values() if not source.is_file()]
        if missing:
            raise PipelineError(f"{path} names {missing[0]}, which does not exist. Restore it, or convert again.")
    if any(kind in OUR_PLUGINS for index in copy.bsdfs for kind in _types(copy, index)):
        require_name(name)
        log.info("The scene has materials that the `mitsuba` command cannot run, so those are fitted first.")
        _fit_kept_materials(copy, out)
    model_files = _rename_neural_bsdfs(copy, name)
    if not model_files:
        raise PipelineError(
            f"{path} has no neural BSDF. Convert it first: python -m pipeline.convert scene=FILE out=DIR"
        )

    baked = make_plain(copy.root, copy.assets)
    documents = copy.documents | {SCENE_FILE: copy.root}
    texts = {place: ElementTree.tostring(root, "utf-8") + b"\n" for place, root in documents.items()}
    library = _write_plugin(model_files, out, name, {**copy.used_assets(), **baked, **texts})
    command = as_typed("mitsuba", "-m", VARIANT, out / SCENE_FILE)
    log.info(f"Wrote {library}, and a scene that uses it. Render that with `{command}`.")
    return out / SCENE_FILE
