"""The manual's links lead somewhere, its settings are complete, and its tutorial runs."""

import re
from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
from helpers import ROOT
from omegaconf import OmegaConf

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# What the test replaces in the tutorial's code. Every line still runs, on less work.
SMALLER = {
    "steps=4000": 'steps=500, model={"width": 12, "depth": 2}',
    '"width": 256, "height": 256': '"width": 16, "height": 16',
}


def prose_of(page):
    """Return a page without its code blocks, in which `#` and brackets mean other things."""
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors_of(page):
    """Return the anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """Yield the file and the anchor of each relative link. The anchor may be empty."""
    for link in re.findall(r"\]\(([^)]+)\)", prose_of(page)):
        if "://" not in link:
            name, _, anchor = link.partition("#")
            yield (page.parent / name).resolve() if name else page, anchor


def dotted_keys(settings, prefix=""):
    for name, value in settings.items():
        if isinstance(value, dict) and value:
            yield from dotted_keys(value, f"{prefix}{name}.")
        else:
            yield prefix + name


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_and_anchor_resolves(page):
    for file, anchor in links_of(page):
        assert file.exists()
        if anchor:
            assert anchor in anchors_of(file), f"{file.name} has no heading for #{anchor}"


def test_every_page_that_the_source_names_exists():
    """Messages and comments name a page, and perhaps a heading, as in "(docs/materials.md, Tables)"."""
    patterns = ("*.py", "*.txt", "pipeline/**/*.py", "tests/*.py", "conf/**/*.yaml", "notebooks/*.ipynb", "scripts/*")
    files = [file for pattern in patterns for file in ROOT.glob(pattern) if file.is_file()]
    mention = re.compile(r"(docs/[\w-]+\.md)(?:#([\w-]+)|, ([A-Z][\w ]*)\))?")
    mentions = [(file, *found) for file in files for found in mention.findall(file.read_text("utf-8"))]
    assert len(mentions) > 10

    for file, page, anchor, heading in mentions:
        assert (ROOT / page).exists(), f"{file.name} names {page}"
        if anchor := anchor or heading.lower().replace(" ", "-"):
            assert anchor in anchors_of(ROOT / page), f"{file.name} names {page}#{anchor}"


def test_the_readme_leads_to_every_page():
    linked = {file for file, _ in links_of(ROOT / "README.md")}
    assert set(PAGES[1:]) <= linked


def test_every_setting_of_training_is_documented():
    settings = OmegaConf.to_container(OmegaConf.load(ROOT / "conf/train.yaml"))
    del settings["defaults"], settings["hydra"]  # Hydra's own
    keys = set(dotted_keys(settings))
    assert "texture.uv_size" in keys

    first_cells = re.findall(r"^\| (.*?) \|", prose_of(ROOT / "docs/config.md"), re.MULTILINE)
    documented = set(re.findall(r"`\+?([\w.]+?)(?:\.KEY)?`", " ".join(first_cells)))
    assert keys - documented == set()


@pytest.mark.slow
def test_the_tutorial_runs_and_draws_a_copper_ball():
    tutorial = (ROOT / "docs/tutorial.md").read_text("utf-8")
    script = "".join(re.findall(r"```python\n(.*?)```", tutorial, re.DOTALL))
    for original, smaller in SMALLER.items():
        assert original in script
        script = script.replace(original, smaller)

    names = {"__name__": "__main__"}
    exec(compile(script, "tutorial", "exec"), names)

    picture = np.array(mi.Bitmap("outputs/copper.png"))
    red, green, blue = picture[5:11, 5:11, :3].mean(axis=(0, 1))
    assert red > green > blue > 0
    assert Path("outputs/copper/lobes.png").exists()
    assert "neural_eval" in names["shader"].read_text("utf-8")
    assert names["page"].name == "index.html"
