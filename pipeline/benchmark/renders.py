"""What a fit costs in a render that shows nothing else, beside its source."""

import functools
import gc
import logging
import statistics
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import mitsuba as mi
import numpy as np

import pipeline
from pipeline.benchmark.fibres import write_fibres
from pipeline.benchmark.results import RenderRow
from pipeline.config import material_setting
from pipeline.materials.single import load_material
from pipeline.quality.shots import Shot
from pipeline.references.geometry.curves import guard_curves
from pipeline.references.geometry.tile import Tile
from pipeline.rendering.preview import relief_scene, tiled_plane
from pipeline.runtime import using_variant
from pipeline.training.resources import using_threads

log = logging.getLogger(__name__)

SIDE = 64  # pixels
SPP = 256
DARK = 0.05  # Noise is relative to a pixel's brightness, plus this.
SIZES = {"default": None, "auto": "auto"}  # the setting `size`, by its name in the table
FIBRES = "fibres"  # As a material's name, it stands for the tile in fibres.py.
TILES = 4  # along each side of the surface that shows a patch

Scene = dict[str, Any]


class _Subject(NamedTuple):
    """A material, with the scenes that show it and its fits."""

    setting: Any
    sizes: dict[str, str | None]
    source_scene: Callable[[], Scene]
    fit_scene: Callable[[dict[str, Any]], Scene]  # from the plugin's dictionary


def _sphere_scene(bsdf: "mi.BSDF | dict[str, Any]") -> Scene:
    """Return a sphere that fills the picture, under a constant sky and one lamp."""
    view = mi.ScalarTransform4f().look_at(origin=[0, 0, 4], target=[0, 0, 0], up=[0, 1, 0])
    film = {"type": "hdrfilm", "width": SIDE, "height": SIDE, "rfilter": {"type": "box"}}
    light = {"type": "area", "radiance": 30.0}
    return {
        "type": "scene",
        "integrator": {"type": "path", "max_depth": 4},
        "camera": {"type": "perspective", "fov": 21, "to_world": view, "film": film},
        "sky": {"type": "constant", "radiance": 0.4},
        "lamp": {"type": "sphere", "center": [3, 3, 3], "radius": 0.7, "emitter": light},
        "ball": {"type": "sphere", "bsdf": bsdf},
    }


def _on_a_sphere(material: str) -> _Subject:
    def source_scene() -> Scene:
        return _sphere_scene(load_material(material_setting(material)).surface.bsdf)

    return _Subject(material, SIZES, source_scene, _sphere_scene)


def _fibres(folder: Path) -> _Subject:
    """Instances of the tile are compared with the fit on a plane. One fit takes minutes, so no size is searched for."""
    setting = write_fibres(folder)

    def source_scene() -> Scene:
        scene = mi.load_file(setting["path"])
        guard_curves(scene)
        tile = Tile.of(scene.shapes())
        return relief_scene(tile.repeated(range(TILES), range(TILES)), SIDE, TILES)

    def fit_scene(bsdf: dict[str, Any]) -> Scene:
        return relief_scene(tiled_plane(bsdf, TILES), SIDE, TILES)

    return _Subject(setting, {"default": None}, source_scene, fit_scene)


def _take_turn(make_scene: Callable[[], Scene], seed: int) -> Shot:
    gc.collect()  # A render traces every BSDF that is alive.
    return Shot.take(mi.load_dict(make_scene(), parallel=False), SPP, seed)


def _noise(turns: Sequence[Shot], brightness: np.ndarray) -> float:
    """Return the variance between the turns' images, relative to each pixel's brightness."""
    variance = np.var([turn.image for turn in turns], axis=0, ddof=1)
    return float(np.mean(variance / (brightness + DARK) ** 2))


def _rows_of(material: str, variant: str, rounds: int, folder: Path) -> list[RenderRow]:
    """Fit a material at each size, and let the fits and their source take turns at rendering."""
    subject = _fibres(folder) if material == FIBRES else _on_a_sphere(material)
    runs = {
        name: pipeline.fit(subject.setting, size=size, variant=variant, out=folder / name, quiet=True)
        for name, size in subject.sizes.items()
    }
    makers = {"source": subject.source_scene}
    for name, run in runs.items():
        makers[name] = functools.partial(subject.fit_scene, {"type": "neural", "filename": str(run.model_path)})

    turns: dict[str, list[Shot]] = {name: [] for name in makers}
    with using_variant(variant), using_threads(1):
        pipeline.register()
        for seed in range(1, rounds + 1):
            for name, make_scene in makers.items():
                turns[name].append(_take_turn(make_scene, seed))

    sample_ns = {name: statistics.median(turn.sample_ns for turn in turns[name]) for name in makers}
    brightness = np.mean([turn.image for turn in turns["source"]], axis=0)
    return [
        RenderRow(
            material=Path(material).stem,
            size=name,
            weights=run.summary["parameters"],
            psnr=run.summary["quality"]["psnr"],
            source_ns=sample_ns["source"],
            time_ratio=sample_ns[name] / sample_ns["source"],
            noise_ratio=_noise(turns[name], brightness) / _noise(turns["source"], brightness),
        )
        for name, run in runs.items()
    ]


def render_costs(materials: Sequence[str], variant: str, rounds: int) -> list[RenderRow]:
    """Return a row for each size of each material, which is a preset's name, a path or FIBRES."""
    rows = []
    for material in materials:
        log.info(f"  {material}")
        with tempfile.TemporaryDirectory() as folder:
            rows += _rows_of(material, variant, rounds, Path(folder))
    return rows
