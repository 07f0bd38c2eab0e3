"""Modules, functions and classes that were released under another name. Programs that use those names keep working.

The source never mentions an old name. Instead, an import hook consults the tables below. All their dotted names
are relative to `pipeline`.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

# A released module that has moved whole, and its place today.
MOVED = {
    "engines.cpu.intrinsics": "engines.cpu.host",
    "materials.baking": "fitting.baking",
    "materials.collection": "domains.collection",
    "materials.delta_probe": "fitting.delta_probe",
    "materials.dictionary": "readers.dictionary",
    "materials.family": "domains.family",
    "materials.inputs": "fitting.inputs",
    "materials.legacy": "readers.legacy",
    "materials.lobe_fit": "fitting.lobe_fit",
    "materials.measurements": "references.table",
    "materials.merl": "readers.merl",
    "materials.peak": "references.peak",
    "materials.probe": "references.probe",
    "materials.projection": "fitting.projection",
    "materials.python_bsdf": "references.python_bsdf",
    "materials.readers.legacy": "readers.legacy",
    "materials.readers.map_names": "readers.map_names",
    "materials.readers.maps": "readers.maps",
    "materials.readers.merl": "readers.merl",
    "materials.readers.nbrdf": "readers.nbrdf",
    "materials.readers.rgl": "readers.rgl",
    "materials.readers.scene_file": "readers.scene_file",
    "materials.readers.table": "readers.table",
    "materials.readers.text_files": "readers.text_files",
    "materials.readers.xml_tree": "readers.xml_tree",
    "materials.rgl": "readers.rgl",
    "materials.scene_file": "readers.scene_file",
    "materials.spherical": "spherical",
    "materials.surface": "references.surface",
    "materials.taps": "references.taps",
    "materials.text_files": "readers.text_files",
    "materials.textures": "references.textures",
    "materials.variation": "references.variation",
    "materials.variety": "domains.base",
    "materials.xml_tree": "readers.xml_tree",
    "network.batch": "model.layout",
    "network.encoding": "model.encoding",
    "network.features": "model.features",
    "network.lobes": "model.lobes",
    "network.losses": "engines.losses",
    "network.mlp": "backends.pytorch",
    "network.model_file": "model.model_file",
    "network.tensor_file": "model.tensor_file",
    "network.traced": "backends.traced",
    "quality.sweep_plots": "reports.plots",
    "quality.sweep_report": "reports.sweep",
    "quality.sweep_rows": "reports.runs",
    "rendering.lobe_fit": "fitting.lobe_fit",
    "rendering.rewrite": "scenes.rewrite",
    "training.conversion": "scenes.conversion",
    "training.heads": "fitting.heads",
}

# For a module, the released names that it no longer defines, and their places today. The module itself may be gone.
RENAMED: dict[str, dict[str, str]] = {
    "cli": {
        name: f"command.{name}" for name in ("command", "explicit_keys", "FolderCheck", "JobFailed", "MAX_FOLDER_NAME")
    },
    "engines.choice": {"WORK_FOR_TWO": "engines.choice.FUSED_WORK_FOR_TWO_THREADS"},
    "engines.cpu.matmul": {
        "MAX_ROWS": "engines.cpu.matmul.MAX_BLOCK_ROWS",
        "SUMS": "engines.cpu.matmul.MAX_BLOCK_VECTORS",
    },
    "engines.cpu.steps": {
        "COUNTERS": "engines.cpu.steps.COUNTERS_LENGTH",
        "DONE": "engines.cpu.steps.FINISHED_COUNTER",
        "DRAWN": "engines.cpu.steps.DRAWN_COUNTER",
        "SOURCES": "engines.cpu.steps.SOURCE_PATTERNS",
    },
    "engines.cpu.host": {"Library": "engines.cpu.host.NativeLibrary"},
    "engines.cpu.optimizers": {"share_weights": "engines.cpu.optimizers.update_transposed_weights"},
    "engines.cpu.plan": {
        "Layer": "engines.cpu.plan.PlannedLayer",
        "Plan": "engines.cpu.plan.KernelPlan",
        "Sheet": "engines.cpu.plan.StateLayout",
        "Side": "engines.cpu.plan.SoapSide",
    },
    "engines.cuda.kernels": {
        "EPSILON": "engines.cuda.reduction.EPSILON",
        "reduce_and_descend": "engines.cuda.reduction.reduce_and_descend",
        **{name: f"engines.cuda.losses.{name}" for name in ("FLOOR", "GUARD_LEVEL", "GUARD_SLOPE", "TINY")},
    },
    "engines.cuda.self_check": {"SLOPE_TOLERANCE": "engines.cuda.self_check.GRADIENT_TOLERANCE"},
    "engines.optimizers": {"step_sizes": "engines.schedule.step_sizes"},
    "readers.dictionary": {"Range": "readers.dictionary.Limits"},
    "readers.maps": {
        "CHOICES": "readers.map_roles.CHOICES",
        "CLEAR_CURL": "readers.map_texels.CLEAR_CURL",
        "MAX_FILES": "readers.image_folder.MAX_FILES",
        "MAX_IMAGE_BYTES": "readers.image_folder.MAX_IMAGE_BYTES",
    },
    "readers.table": {
        "LINES_BEFORE_HEADER": "readers.table_csv.MAX_HEADER_LINE",
        "SPREADSHEET_ERROR": "readers.table_csv.SPREADSHEET_ERROR",
        "UNIT_TOLERANCE": "readers.table_rows.LENGTH_TOLERANCE",
    },
    "references.textures": {
        name: f"references.tiling.{name}" for name in ("IDENTITY", "MAX_TILED_SIDE", "UNKNOWN_SIDE")
    },
    "model.encoding": {"EXP_MAX": "model.output.EXP_MAX", "EXP_SHIFT": "model.output.EXP_SHIFT"},
    "model.latents": {
        "Codes": "model.latent_codes.Codes",
        "Family": "model.latent_family.Family",
        "LOG_STRETCH": "model.latent_family.LOG_STRETCH",
        "Range": "model.parameters.Range",
    },
    "model.lobes": {"knot_shares": "model.lobes.knot_weights"},
    "model.scatterer": {"MIN_SMOOTH_CHANCE": "model.delta_sampling.MIN_SMOOTH_PROBABILITY"},
    "rendering.plugin": {
        "NEEDS_DIFFERENTIALS": "rendering.flags.NEEDS_DIFFERENTIALS",
        "OPTIMISED": "rendering.saving.OPTIMISED",
    },
    "rendering.points": {
        "InCollection": "rendering.points.Points",
        "InFamily": "rendering.points.Points",
        "OnTexture": "rendering.points.Points",
        "Uniform": "rendering.points.Points",
        "is_scalar": "rendering.modes.is_scalar",
        "points_for": "rendering.points.Points",
    },
    "references.table": {"unmeasured_share": "references.table.unmeasured_fraction"},
    "references.surface": {"is_python": "references.python_bsdf.is_python"},
    "reports.runs": {"FIGURES": "reports.runs.METRICS"},
    "reports.sweep": {"LATEX_ESCAPES": "reports.latex.ESCAPES", "PAPER_FIGURES": "reports.latex.PAPER_METRICS"},
    "scenes.conversion": {"Entry": "scenes.survey.MaterialOutcome"},
    "scenes.survey": {"Entry": "scenes.survey.MaterialOutcome", "Group": "scenes.survey.IdenticalMaterials"},
    "training.joining": {"RATE": "training.joining.LEARNING_RATE"},
    "training.supply": {"Supply": "training.supply.ChunkPrefetcher"},
}

# For a class, by its place today, the released names of its methods and attributes, and their names today.
RENAMED_ATTRIBUTES: dict[str, dict[str, str]] = {
    "engines.cpu.ir.code.Code": {"label": "start_block", "name": "new_name", "whole": "integer"},
    "engines.cpu.ir.value.Value": {"cast": "_cast", "shuffled": "shuffle", "spread": "broadcast", "total": "sum"},
    "engines.cpu.plan.KernelPlan": {"row": "row_length"},
    "engines.cpu.plan.PlannedLayer": {"sheet": "layout"},
    "engines.schedule.Ending": {"share": "fraction"},
    "training.loop.Span": {"unused_share": "unused_fraction"},
    "model.delta.Delta": {"shares": "flat_weights"},
}

# For a function or a method, as "module:name" today, the released names of its arguments, and their names today.
RENAMED_ARGUMENTS: dict[str, dict[str, str]] = {
    "engines.cpu.ir.code:Code.start_block": {"name": "label"},
    "engines.cpu.ir.value:Value._cast": {"how": "instruction"},
    "engines.cpu.ir.value:Value.select": {"a": "if_true", "b": "if_false"},
    "engines.cpu.optimizers:descend": {
        "sheet": "layout",
        "first": "first_gradient",
        "shards": "shard_count",
        "own": "scratch",
    },
    "engines.cpu.layers:add_tile_gradient": {"own": "scratch", "weight": "error_weight"},
    "engines.cpu.losses:error_and_slope": {"p": "prediction", "t": "target"},
    "engines.cpu.optimizers:refresh_basis": {"sheet": "layout", "own": "scratch"},
    "engines.cpu.optimizers:update_transposed_weights": {"sheet": "layout"},
    "engines.cpu.plan:KernelPlan.__init__": {"row": "row_length"},
    "engines.cpu.plan:PlannedLayer.__new__": {"sheet": "layout"},
    "engines.own_optimizer:OwnOptimizer.step": {"share": "rate_fraction"},
    "engines.schedule:Ending.__new__": {"share": "fraction"},
    "telemetry.reporter:Reporter.report": {"unused_share": "unused_fraction"},
    "training.loop:Span.__init__": {"unused_share": "unused_fraction"},
    "telemetry.clock:Clock.lap": {"unused_share": "unused_fraction"},
}

# Released packages in which nothing is left.
EMPTY_PACKAGES = ("materials.readers", "network")


def _forwarding_property(name: str) -> property:
    return property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, value))


def _with_released_arguments(function: Callable[..., object], new_names: dict[str, str]) -> Callable[..., object]:
    @functools.wraps(function)
    def forward(*arguments: object, **keywords: object) -> object:
        return function(*arguments, **{new_names.get(name, name): value for name, value in keywords.items()})

    return forward


def _add_released_names(module: ModuleType) -> None:
    """Let a freshly loaded module, and its classes, answer to their released names too."""
    place = module.__name__.removeprefix("pipeline.")

    def find(name: str) -> object:
        if name not in RENAMED[place]:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        home, _, new_name = RENAMED[place][name].rpartition(".")
        return getattr(importlib.import_module(f"pipeline.{home}"), new_name)

    if place in RENAMED:
        vars(module)["__getattr__"] = find
    for class_place, attributes in RENAMED_ATTRIBUTES.items():
        home, _, class_name = class_place.rpartition(".")
        if home == place:
            for old_name, new_name in attributes.items():
                setattr(getattr(module, class_name), old_name, _forwarding_property(new_name))
    for function_place, new_names in RENAMED_ARGUMENTS.items():
        home, _, path = function_place.partition(":")
        if home == place:
            class_name, _, name = path.rpartition(".")
            owner = getattr(module, class_name) if class_name else module
            setattr(owner, name, _with_released_arguments(getattr(owner, name), new_names))


class _SourceLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_released_names(module)


class Forwarder(MetaPathFinder, Loader):
    """The import hook. `pipeline/__init__.py` installs it."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        package, _, place = name.partition(".")
        if package != "pipeline":
            return None
        if place in EMPTY_PACKAGES:
            return ModuleSpec(name, None, is_package=True)
        if place in MOVED:
            return ModuleSpec(name, self)

        has_renamed_attributes = any(key.rpartition(".")[0] == place for key in RENAMED_ATTRIBUTES)
        has_renamed_arguments = any(key.partition(":")[0] == place for key in RENAMED_ARGUMENTS)
        if place not in RENAMED and not has_renamed_attributes and not has_renamed_arguments:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:  # the module is gone, and only its names are left
            return ModuleSpec(name, self)
        spec.loader = _SourceLoader(name, spec.origin)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        place = module.__name__.removeprefix("pipeline.")
        if place in MOVED:
            sys.modules[module.__name__] = importlib.import_module(f"pipeline.{MOVED[place]}")
        else:
            _add_released_names(module)
