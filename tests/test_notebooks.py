import cores
import matplotlib.pyplot as plt
import pytest
from helpers import ROOT, thinned

pytestmark = pytest.mark.slow

NOTEBOOKS = sorted(path.stem for path in (ROOT / "notebooks").glob("*.ipynb"))

nbformat = pytest.importorskip("nbformat", reason="its rpds does not load under Wine 8", exc_type=ImportError)
NotebookClient = pytest.importorskip("nbclient").NotebookClient

# What `make test` replaces in each notebook's code. Every line still runs, on less work.
SMALL_NETWORK = 'model={"width": 12, "depth": 2}'
SMALLER = {
    "1-fit-and-render": {"steps=4000": f"steps=6000, {SMALL_NETWORK}", "height=128": "height=16"},
    "2-recompiles": {'"steps": 40, "log_interval": 10': '"steps": 8, "log_interval": 2', "[40, 0]": "[8, 0]"},
    "3-does-compile-pay": {"eager,compiled,fused": "eager,fused"},
    "4-material-from-photographs": {
        "side = 128": "side = 16",
        "count = 30": "count = 12",
        "steps=4000": f"steps=100, {SMALL_NETWORK}",
    },
    "5-textures": {
        "steps=2000": f'steps=100, {SMALL_NETWORK}, texture={{"resolution": 4}}',
        "plane_scene(bsdf, 192": "plane_scene(bsdf, 16",
    },
    "6-parameters-from-images": {
        'model={"width": 24, "depth": 2}, steps=6000': f"{SMALL_NETWORK}, steps=1000",
        "height=64": "height=16",
        "steps, alphas = 50": "steps, alphas = 4",
        "abs(alphas[-1] / truth - 1) < 0.03": "alphas[-1] < 0.43",
    },
    "9-patches": {
        'steps=2000, texture={"resolution": 128}': f'steps=50, texture={{"resolution": 4}}, {SMALL_NETWORK}',
        "height=192, spp=32": "height=8, spp=2",
    },
    "8-layers": {"steps=4000": f"steps=250, {SMALL_NETWORK}"},
    "7-materialx": {
        "steps=2000": f"steps=100, {SMALL_NETWORK}",
        '"resolution": 256': '"resolution": 4',
        "height=128": "height=8",
    },
}


def read(name):
    return nbformat.read(ROOT / f"notebooks/{name}.ipynb", as_version=4)


def smaller_code(name):
    code = "\n".join(cell.source for cell in read(name).cells if cell.cell_type == "code")
    for original, smaller in SMALLER.get(name, {}).items():
        assert original in code
        code = code.replace(original, smaller)
    return compile(code, name, "exec")


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_is_stored_bare_and_compiles(name):
    assert not any(cell.get("outputs") for cell in read(name).cells)
    assert "plt" in smaller_code(name).co_names


@pytest.mark.parametrize("name", thinned(NOTEBOOKS, "1-fit-and-render", "2-recompiles"))
def test_a_notebooks_code_draws_a_picture(name, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    plt.switch_backend("agg")
    try:
        exec(smaller_code(name), {"__name__": "__main__"})
        assert any(axes.has_data() for axes in plt.gcf().axes)
    finally:
        plt.close("all")


@pytest.mark.full
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_runs_as_it_is_in_jupyter(name, tmp_path):
    notebook = read(name)
    with cores.all_of_them():
        NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))
