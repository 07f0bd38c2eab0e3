from pathlib import Path

import numpy as np
import pytest
from helpers import preset

import pipeline
from pipeline import spherical
from pipeline.config import defaults
from pipeline.frameworks.host import on_host
from pipeline.frameworks.pytorch import NeuralBSDF
from pipeline.kinds.choice import kind_of
from pipeline.materials.single import load_material
from pipeline.quality.validation import Validation
from pipeline.readers.measured.table import read_table

HEADER = "wi_x,wi_y,wi_z,wo_x,wo_y,wo_z,value_r,value_g,value_b"


def samples_of_gold(count):
    """Half of them uniform, and half the material's own."""
    rng, surface = np.random.default_rng(0), preset("gold").surface
    wi, wo = (spherical.on_side(spherical.uniform_sphere(rng, count), 1) for _ in range(2))
    own, weight, _, _ = on_host(surface.sample, wi, rng.random(count), rng.random((count, 2)))
    wo = np.where(((np.arange(count) % 2 == 0) & (weight > 0))[:, None], own, wo)
    return wi, wo, on_host(surface.target, wi, wo)[0]


def csv_of(columns, header=HEADER):
    return "\n".join([header, *(",".join(map(str, row)) for row in np.column_stack(columns))]) + "\n"


@pytest.mark.slow
def test_a_table_of_gold_fits_gold():
    wi, wo, value = samples_of_gold(200_000)
    np.savez("gold.npz", wi=wi, wo=wo, value=value)
    run = pipeline.fit("gold.npz", steps=4000)
    assert pipeline.score(run.net, "gold")["smape"] < 0.02
    assert run.summary["quality"]["held_out_rows"] == 20_000
    assert run.summary["quality"]["test_rows"] == 20_000 - 2048
    assert "cannot be known" in (run.directory / "train.log").read_text("utf-8")
    assert run.evaluate()["smape"] == run.summary["quality"]["smape"]
    assert run.render(height=16, spp=2)["spp"] == 2


def test_held_out_rows_are_never_trained_on():
    wi, wo, _ = samples_of_gold(100)
    np.savez("rows.npz", wi=wi, wo=wo, value=np.arange(1, 101))
    batches = pipeline.batches("rows.npz", steps=5, sampling={"held_out": 0.25})
    assert len({int(x) for batch in batches for x in batch.value[:, 0]}) == 75


@pytest.mark.parametrize("count", [10, 100, 60_000])
def test_validation_and_the_test_share_no_row(count):
    wi, wo, _ = samples_of_gold(count)
    np.savez("rows.npz", wi=wi, wo=wo, value=np.arange(1, count + 1))  # each row's value is its number
    dataset = kind_of(load_material("rows.npz"), defaults()).dataset
    net = NeuralBSDF.untrained(dataset.encoding(), width=4, depth=1, seed=0)
    validated = set(Validation(dataset, net, None).expected[0])
    tested = set(dataset.held_out(count, seed=2).value[:, 0])
    assert validated and tested and not validated & tested

    # A stored checkpoint resumes to the same bits only on these rows, in this order.
    trained = np.random.default_rng(0).permutation(count)[count // 10 :] + 1
    np.testing.assert_array_equal(dataset.trained_on.value[:, 0], trained)
    assert not tested & set(trained)


def test_every_way_to_save_a_table_gives_the_same_rows():
    wi, wo, value = samples_of_gold(50)
    angles = [angle for w in (wi, wo) for angle in (np.arccos(w[:, 2]), np.arctan2(w[:, 1], w[:, 0]))]
    plain, named = csv_of([wi, wo, value]), "Theta_i,Phi_i,Theta_o,Phi_o,brdf_r,brdf_g,brdf_b"
    texts = [
        plain,
        "\ufeff" + plain.replace("\n", "\r\n") + "\r\n",
        plain.replace(",", ";").replace(".", ","),
        "# " + plain.replace(",", " "),
        csv_of([*angles, value / wo[:, 2:]], named),
        csv_of([*np.degrees(angles), value / wo[:, 2:]], named),
    ]
    for index, text in enumerate(texts):
        Path(f"table{index}.CSV").write_bytes(text.encode())
    np.savez_compressed("table.npz", wi=wi, wo=wo.astype(float), brdf=value / wo[:, 2:])
    for path in Path().glob("table*"):
        np.testing.assert_allclose(np.hstack(read_table(path)[:3]), np.hstack([wi, wo, value]), rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("0,0,1,0,0,1,nan,1,1", "line 22: value_r is nan"),
        ("0,0,2,0,0,1,1,1,1", "line 22: wi = .* has the length 2"),
        ("0,0,1,0,0,1,,1,1", "line 22: value_r is '', and not a number"),
        ("0,0,1,0,0,1", "line 22: 6 cells under 9"),
        ("#DIV/0!,0,1,0,0,1,1,1,1", "line 22: wi_x is '#DIV/0!'"),
        ("#N/A,0,1,0,0,1,1,1,1", "line 22: wi_x is '#N/A'"),
    ],
)
def test_a_bad_row_is_named(row, words):
    Path("bad.csv").write_text(csv_of(samples_of_gold(20)) + row)
    with pytest.raises(pipeline.PipelineError, match=words):
        pipeline.fit("bad.csv")


@pytest.mark.parametrize("top", ["sep=,\n", "Sample 7;;\n;;\n", f"# The columns are, {HEADER}, and no more\n\n"])
def test_lines_above_the_header_are_passed_over(top):
    text = csv_of(samples_of_gold(300))
    Path("clean.csv").write_text(text)
    Path("titled.csv").write_text(top + text)
    np.testing.assert_array_equal(*(read_table(Path(name))[:3] for name in ("clean.csv", "titled.csv")))
    Path("titled.csv").write_text(top + text + "0,0,1,0,0,1,nan,1,1")
    with pytest.raises(pipeline.PipelineError, match=f"line {302 + top.count(chr(10))}:"):
        read_table(Path("titled.csv"))


def test_a_missing_column_is_named():
    wi, wo, value = samples_of_gold(20)
    Path("bad.csv").write_text(csv_of([wi, wo, value], HEADER.replace("wo_y", "w")))
    np.savez("bad.npz", wi=wi, wo=wo)
    np.savez("turned.npz", wi=wi, wo=wo.T, value=value)
    for name, words in {
        "bad.csv": "no column wo_y",
        "bad.npz": "no array value",
        "turned.npz": "wo has the shape",
    }.items():
        with pytest.raises(pipeline.PipelineError, match=words):
            pipeline.fit(name)
