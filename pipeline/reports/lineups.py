"""Which runs stand where in a figure, and under which names: a row for each material, and a column for each method."""

import logging
from collections.abc import Sequence
from pathlib import Path

from pipeline.errors import PipelineError
from pipeline.finished_runs.side_by_side import Contender, Lineup, require_comparable
from pipeline.finished_runs.stored import stored_run
from pipeline.readers.formats import MATERIAL_SUFFIXES
from pipeline.rendering.plugin import read_renderable
from pipeline.reports.comparison import Comparison, describes_material
from pipeline.reports.runs import (
    Group,
    differing_settings,
    grouped,
    label_of,
    read_run,
    read_runs,
    telling_settings,
)
from pipeline.run_folder import RunFolder

log = logging.getLogger(__name__)

MAX_METHODS = 16
MAX_MATERIALS = 32


def _require_size(methods: int, materials: int) -> None:
    if methods > MAX_METHODS or materials > MAX_MATERIALS:
        raise PipelineError(
            f"One figure holds {MAX_METHODS} methods and {MAX_MATERIALS} materials, and these runs have {methods} and "
            f"{materials}. List fewer, with run=[A,B,C]."
        )


def _material_name(run: RunFolder, label: str = "") -> str:
    name = label or str(read_renderable(run.model).material["name"])
    stem, dot, suffix = name.rpartition(".")
    return stem if dot + suffix.lower() in MATERIAL_SUFFIXES else name


def of_sweep(root: Path, given: object) -> list[Lineup]:
    """Arrange a sweep as its report does. A job that failed, or cannot be rendered, leaves a gap."""
    rows = read_runs(root)
    comparison = Comparison.of(grouped(rows, differing_settings(rows)))
    _require_size(len(comparison.networks), len(comparison.materials))

    def runs_of(group: Group | None) -> list[RunFolder]:
        runs = [RunFolder(root / row.name) for row in (group.rows if group else ())]
        try:
            for run in runs:
                require_comparable(run, given)
        except PipelineError as error:
            log.warning(f"The figure leaves a gap: {error}")
            return []
        return runs

    lineups = []
    for material, label in comparison.materials.items():
        contenders = [
            Contender(comparison.name_of(network) or "neural", runs_of(comparison.groups.get((network, material))))
            for network in comparison.networks
        ]
        if runs := Lineup(label, contenders).runs:
            lineups.append(Lineup(_material_name(runs[0], label), contenders))
    if not lineups:
        raise PipelineError(f"run={root} holds no finished run that can be rendered beside its material.")
    return lineups


def _labels(runs: list[RunFolder]) -> list[str]:
    """Name a sweep's jobs by what tells them apart, and other runs by their paths from the folder that they share."""
    rows = [read_run(run, run.path.name) for run in runs]
    if all(row.overridden for row in rows):
        keys = [key for key in telling_settings(rows, differing_settings(rows)) if not describes_material(key)]
        return [label_of(row, keys) or "neural" for row in rows]
    paths = [run.path if run.results == run.path else run.model.with_suffix("") for run in runs]
    if len({path.name for path in paths}) == len(set(paths)):
        return [path.name for path in paths]
    shared = len(set.intersection(*(set(path.parents) for path in paths)))
    return ["/".join(path.parts[shared:]) for path in paths]


def _marks_of_material(run: RunFolder, given: object) -> set[str]:
    """Runs are of one material if they name it alike, or if it has one fingerprint, as a copy of its file has."""
    config = stored_run(run)
    marks = (config.bsdf if given is None else given, read_renderable(run.model).material["fingerprint"])
    return {repr((mark, config.vary, config.sampling.uv)) for mark in marks if mark is not None}


def of_list(paths: Sequence[str], given: object) -> list[Lineup]:
    """Give each of these runs a place, in their order. Those of one material share a row."""
    runs = [RunFolder.finished(path) for path in paths]
    rows: list[tuple[set[str], list[Contender]]] = []
    for run, label in zip(runs, _labels(runs), strict=True):
        require_comparable(run, given)
        marks = _marks_of_material(run, given)
        if contenders := next((contenders for known, contenders in rows if known & marks), None):
            contenders.append(Contender(label, [run]))
        else:
            rows.append((marks, [Contender(label, [run])]))
    _require_size(max(len(contenders) for _, contenders in rows), len(rows))
    return [Lineup(_material_name(contenders[0].runs[0]), contenders) for _, contenders in rows]


def relabelled(lineups: list[Lineup], labels: Sequence[str]) -> list[Lineup]:
    """Give the columns the user's own titles."""
    columns = max(len(lineup.contenders) for lineup in lineups)
    if len(labels) != columns:
        raise PipelineError(
            f"labels has {len(labels)} titles, and the figure has {columns} methods. Give one for each."
        )
    return [
        Lineup(material, [Contender(label, runs) for label, (_, runs) in zip(labels, contenders, strict=False)])
        for material, contenders in lineups
    ]
