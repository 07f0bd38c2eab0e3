"""The report on a sweep uses the names that were swept, and ranks fits only on the same material."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

import pipeline
from pipeline.reports.sweep import write_report

# Every fit of gold is better than every fit of brushed, and each material has another winner.
SMAPES = {("thin", "gold"): 0.01, ("wide", "gold"): 0.02, ("thin", "brushed"): 0.4, ("wide", "brushed"): 0.3}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return pipeline.fit("diffuse", steps=2, threads=1, out=tmp_path_factory.mktemp("run"), quiet=True).directory


def write_job(template, name, net, material, choices=None):
    """A real run's files, with the settings and the SMAPE of this job."""
    folder = Path("sweep", name)
    folder.mkdir(parents=True)
    config = yaml.safe_load((template / "config.yaml").read_text())
    config["model"]["width"] = {"thin": 8, "wide": 64}[net]
    config["bsdf"] = pipeline.config.load_preset("bsdf", material)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    summary = json.loads((template / "summary.json").read_text())
    summary["quality"]["smape"] = SMAPES[net, material]
    (folder / "summary.json").write_text(json.dumps(summary))
    if choices:
        (folder / "sweep-job.json").write_text(json.dumps({"choices": choices, "overridden": list(choices)}))


def report(capsys):
    """The terminal's text without its padding, and the LaTeX table."""
    write_report(Path("sweep"), Path("sweep"))
    return re.sub(" +", " ", capsys.readouterr().out), Path("sweep/report.tex").read_text("utf-8")


@pytest.mark.parametrize("source", ["record", "own group of materials", "folder name"])
def test_networks_are_listed_by_materials(template, source, capsys):
    for number, (net, material) in enumerate(SMAPES):
        if source == "folder name":
            write_job(template, f"{number}_bsdf={material},net={net}", net, material)
        else:
            group = "bsdf" if source == "record" else "sample"
            write_job(template, str(number), net, material, {"net": net, group: material})
    terminal, latex = report(capsys)
    assert "| net | gold | brushed |" in terminal
    assert "| thin | **1.000%** | 40.000% |\n| wide | 2.000% | **30.000%** |" in terminal
    assert r"net & gold & brushed \\" in latex
    assert r"thin & $\mathbf{1.00}$ & $40.0$ \\" in latex
    assert r"wide & $2.00$ & $\mathbf{30.0}$ \\" in latex


def test_a_missing_job_leaves_a_gap_and_an_unnamed_run_joins_its_group(template, capsys):
    for number, (net, material) in enumerate(list(SMAPES)[:3]):
        write_job(template, str(number), net, material, {"net": net, "bsdf": material})
    shutil.copytree("sweep/0", "sweep/by hand", ignore=shutil.ignore_patterns("sweep-job.json"))
    terminal, latex = report(capsys)
    assert r"wide & $2.00$ & -- \\" in latex
    assert "| thin | gold | 2 |" in terminal


def test_one_file_that_was_named_from_two_folders_is_one_material(template, capsys):
    for net in ("thin", "wide"):
        write_job(template, net, net, "gold")
        file = Path("sweep", net, "config.yaml")
        bsdf = {"type": "file", "path": str(Path(net, "../gold.yaml").absolute())}
        file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | {"bsdf": bsdf}))
    assert r"\mathbf{1.00}" in report(capsys)[1]


def test_files_of_one_name_are_told_apart_by_their_folders(template, capsys):
    for job, thing in enumerate(("mug", "vase")):
        write_job(template, str(job), "thin", "gold")
        file = Path("sweep", str(job), "config.yaml")
        bsdf = {"type": "photos", "path": str(Path(thing, "scene.xml").absolute())}
        file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | {"bsdf": bsdf}))
    for text in report(capsys):
        assert re.findall(r"\S*scene.xml", text)[:2] == ["mug/scene.xml", "vase/scene.xml"]


def test_materials_are_not_ranked_against_each_other(template, capsys):
    for material in ("gold", "brushed"):
        write_job(template, material, "thin", material)
    assert r"\mathbf" not in report(capsys)[1]


@pytest.mark.full
def test_a_sweep_records_the_names_of_its_config_groups(python):
    Path("conf/net").mkdir(parents=True)
    for name, width in {"thin one": 4, "wide": 8}.items():
        Path(f"conf/net/{name}.yaml").write_text(f"# @package _global_\nmodel: {{width: {width}}}\n")
    sweep = ("-m", "--config-dir", "conf", "hydra.sweep.dir=sweep", "hydra.sweep.subdir=${hydra.job.num}")
    python("-m", "pipeline.train", *sweep, "+net='thin one',wide", "steps=2", "threads=1", "engine=eager")
    write_report(Path("sweep"), Path("sweep"))
    rows = csv.DictReader(Path("sweep/report-groups.csv").read_text("utf-8-sig").splitlines())
    assert [(row["net"], row["model.width"]) for row in rows] == [("thin one", "4"), ("wide", "8")]
