"""A sweep's groups as a `booktabs` table for a paper."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pipeline.reports.comparison import Comparison
from pipeline.reports.runs import Group, short_value


class PaperMetric(NamedTuple):
    heading: str
    factor: float  # it is printed times this


PAPER_METRICS = {
    "log_error": PaperMetric(r"log error ($\times 10^{-3}$)", 1e3),
    "smape": PaperMetric(r"SMAPE (\%)", 100),
    "psnr": PaperMetric("PSNR (dB)", 1),
    "parameters": PaperMetric("weights", 1),
    "model_bytes": PaperMetric("size (kB)", 1e-3),
    "train_s": PaperMetric("training time (s)", 1),
    "render_ns": PaperMetric("render time (ns a sample)", 1),
    "flip": PaperMetric(r"FLIP of the render ($\times 10^{-3}$)", 1e3),
}
ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "[": "{[}",  # the line break before a row would read these two as its own
        "*": "{*}",
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\n": " ",
        "\r": " ",
    }
)
MISSING = "--"


def paper_metrics(groups: Iterable[Group]) -> list[str]:
    """Return those that any of the groups has."""
    known = {metric for group in groups for row in group.rows for metric in row.figures}
    return [metric for metric in PAPER_METRICS if metric in known]


def _escaped(texts: Sequence[str]) -> list[str]:
    return [text.translate(ESCAPES) for text in texts]


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cell(comparison: Comparison, group: Group | None, metric: str) -> str:
    """The mean to three significant digits, and the standard deviation to as many decimals, if those show it."""
    if group is None or (mean := group.mean(metric)) is None:
        return MISSING
    factor = PAPER_METRICS[metric].factor
    decimals = max(2 - math.floor(math.log10(abs(mean * factor) or 1)), 0)
    text = f"{mean * factor:.{decimals}f}"
    if comparison.is_best(group, metric):
        text = rf"\mathbf{{{text}}}"
    if spread := round((group.spread(metric) or 0) * factor, decimals):
        text += rf" \pm {spread:.{decimals}f}"
    return f"${text}$"


def _tabular(labels: Sequence[str], headings: Sequence[str], body: Sequence[str]) -> str:
    alignment = "l" * len(labels) + "r" * len(headings)
    lines = [
        r"% Mean and standard deviation over seeds, with the best for each material in bold.",
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _line([*labels, *headings]),
        *body,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _networks_by_materials(comparison: Comparison) -> str:
    """A column for each material, and for each metric a block with a row for each network."""
    width = len(comparison.network_keys) + len(comparison.materials)
    body = []
    for metric in paper_metrics(comparison.groups.values()):
        heading = PAPER_METRICS[metric].heading
        body += [r"\midrule", _line([rf"\multicolumn{{{width}}}{{l}}{{\emph{{{heading}}}}}"])]
        for network, labels in comparison.networks.items():
            cells = [_cell(comparison, group, metric) for group in comparison.groups_of(network)]
            body.append(_line([*_escaped(labels), *cells]))
    return _tabular(_escaped(comparison.network_keys), _escaped(list(comparison.materials.values())), body)


def latex_table(groups: list[Group]) -> str:
    """Networks by materials if both were swept, and otherwise a row for each group."""
    comparison = Comparison.of(groups)
    if comparison.is_grid:
        return _networks_by_materials(comparison)

    metrics = paper_metrics(groups)
    body = [r"\midrule"]
    for group in groups:
        labels = [short_value(key, value) for key, value in group.settings.items()]
        cells = [_cell(comparison, group, metric) for metric in metrics]
        body.append(_line([*_escaped(labels), str(len(group.rows)), *cells]))
    keys = list(groups[0].settings) if groups else []
    return _tabular(_escaped(keys), ["runs", *(PAPER_METRICS[metric].heading for metric in metrics)], body)
