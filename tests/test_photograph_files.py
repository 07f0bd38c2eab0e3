"""Reading a flat sample's listing, its pictures and its mask, as people have them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from captures import as_bytes, dome, write_stack
from helpers import write_bitmap
from PIL import Image

from pipeline.errors import PipelineError
from pipeline.materials.single import load_material
from pipeline.readers.measured.table import read_table
from pipeline.readers.photographs import stack
from pipeline.readers.photographs.images import read_photograph
from pipeline.readers.photographs.listings import read_listing
from pipeline.readers.photographs.uv_table import capture_of
from pipeline.references.photographed.capture import MISSING

PICTURES = np.random.default_rng(0).uniform(0.01, 0.9, (4, 6, 8, 3)).astype(np.float32)
LAMPS = np.array([[0.6, 0, 0.8], [0, -0.6, 0.8], [0, 0, 1], [-0.28, 0, 0.96]])
NAMES = ("lamp one.png", "lamp 2.png", "Lämp 3.png", "4.png")
CLEAN = "4\n" + "".join(f"{name} {x} {y} {z}\n" for name, (x, y, z) in zip(NAMES, LAMPS, strict=True))
ROWS = CLEAN.splitlines()[1:]


@pytest.fixture
def folder():
    Path("stack").mkdir()
    for name, picture in zip(NAMES, PICTURES, strict=True):
        Image.fromarray(as_bytes(picture)).save(f"stack/{name}")
    Path("stack/dome.LP").write_text(CLEAN, "utf-8")
    return Path("stack")


def capture_in(folder):
    return stack.read_stack(read_listing(folder))


WRITTEN = {
    "windows": (b"\xef\xbb\xbf" + "\r\n".join(["4", *(f"C:\\My Scans\\jpeg-exports\\{row}" for row in ROWS)]).encode()),
    "utf-16": CLEAN.encode("utf-16"),
    "tabs and blank lines": CLEAN.replace(".png ", ".png\t").replace("\n", " \n\n").encode(),
    "quotes": "\n".join('"' + row.replace(".png", '.png"') for row in ROWS).encode(),
    "another suffix and case": CLEAN.replace("lamp", "LAMP").replace(".png", ".JPG").encode(),
    "decimal commas": CLEAN.replace("0.", "0,").replace("1.0", "1,0").encode(),
    "commas": "\n".join(",".join(row.rsplit(" ", 3)) for row in ROWS).encode(),
    "long vectors": CLEAN.replace("0.6", "3").replace("0.8", "4").encode(),
}


@pytest.mark.parametrize("form", WRITTEN)
def test_an_lp_file_is_read_however_it_was_saved(folder, form, caplog):
    clean = capture_in(folder)
    (folder / "dome.LP").write_bytes(WRITTEN[form])
    capture = capture_in(folder)
    assert (capture.names, capture.digest) == (NAMES, clean.digest)
    np.testing.assert_allclose(capture.lamps[:, :3], LAMPS, atol=1e-9)
    np.testing.assert_allclose(capture.pixels[..., :3], PICTURES, atol=0.006)
    assert "WARNING" not in caplog.text


def test_a_copy_of_a_folder_reads_its_own_pictures_and_not_those_that_its_paths_name(folder):
    (folder / "dome.LP").write_text("\n".join(f"{folder.absolute()}/{row}" for row in ROWS), "utf-8")
    copy = shutil.copytree(folder, Path("cropped"))
    assert {entry.file.parent for entry in read_listing(copy).entries} == {copy}
    for name in NAMES:
        (copy / name).unlink()
    assert {entry.file.parent for entry in read_listing(copy).entries} == {folder.absolute()}


def test_what_a_listing_leaves_out_is_named(folder, caplog):
    (folder / "dome.LP").write_text("\n".join(["2", *ROWS[1:], "lost.png 0 0 1"]), "utf-8")
    assert capture_in(folder).names == NAMES[1:]
    for words in ("says that it has 2 rows, and it has 4", "left out: lost.png", "not used: lamp one.png"):
        assert words in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("4.png -0.28 0.0", "4.png -0.28"), "line 5: .* is not a file's name and then x, y and z"),
        (("0.96", "-0.96"), "line 5: the lamp .* not above the sample"),
        (("0.96", "nan"), "line 5: the lamp .* not three numbers"),
        (("4.png", "lamp 2.png"), "names .*lamp 2.png twice"),
        (("mp", "mb"), "not in its folder: lamb one.png"),
    ],
)
def test_a_wrong_lp_file_is_refused(folder, change, message):
    (folder / "dome.LP").write_text(CLEAN.replace(*change), "utf-8")
    with pytest.raises(PipelineError, match=message):
        capture_in(folder)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"photos": []}, 'has no "size"'),
        ({"size": "wide", "photos": []}, "Give the sample's width"),
        ({"size": 1, "photos": []}, "has 0 photographs"),
        ({"size": 1, "photos": [{"file": "4.png", "camera": [0, 0, 1]}]}, 'photo 1 has no "light"'),
        ({"size": 1, "photos": [{"file": "5.png", "camera": [0, 0, 1], "light": [0, 0, 1]}]}, "not in its folder"),
    ],
)
def test_a_wrong_capture_file_is_refused(folder, content, message):
    (folder / "capture.json").write_text(json.dumps(content))
    with pytest.raises(PipelineError, match="Name one of them"):
        load_material(folder)
    with pytest.raises(PipelineError, match=message):
        load_material(folder / "capture.json")


@pytest.mark.parametrize("size", [0.1, 100])
def test_a_size_in_another_unit_than_the_places_is_named(folder, caplog, size):
    photos = [{"file": name, "camera": [0, 0, 0.3], "light": [0, 0, 0.3]} for name in NAMES]
    (folder / "capture.json").write_text(json.dumps({"size": size, "photos": photos}))
    read_listing(folder / "capture.json")
    assert ("in one unit" in caplog.text) == (size == 100)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"held_out": 3}, "from 0 to 1"),
        ({"grey_card": [40, 12]}, "Each is from 0 to 1"),
        ({"lamp_strength": 0}, "above 0"),
        ({"lamp_strength": 1, "grey_card": [0.5, 0.5]}, "only one"),
        ({"id": "floor"}, "bsdf.id applies"),
        ({"path": "."}, "bsdf=photos takes a folder with an .lp file"),
    ],
)
def test_a_wrong_key_is_refused(folder, setting, message):
    with pytest.raises(PipelineError, match=message):
        load_material({"type": "photos", "path": folder} | setting)


def test_each_format_gives_the_same_radiance_and_only_integers_clip():
    picture = PICTURES[0].copy()
    picture[0, 0] = [3, 0.5, 0.5]
    Image.fromarray(as_bytes(picture)).save("a.png")
    tifffile.imwrite("a.tif", as_bytes(picture).astype(np.uint16) * 257)
    tifffile.imwrite("floats.TIFF", picture, photometric="rgb")
    write_bitmap("a.exr", picture)
    for name, is_integer in {"a.png": True, "a.tif": True, "floats.TIFF": False, "a.exr": False}.items():
        photograph = read_photograph(Path(name))
        np.testing.assert_allclose(photograph.radiance, picture.clip(0, 1 if is_integer else 9), atol=0.006)
        assert np.flatnonzero(photograph.is_clipped).tolist() == [0] * is_integer


def test_a_mask_hides_pixels_and_must_be_of_the_pictures_size(folder):
    mask = np.zeros((6, 8), np.uint8)
    mask[:4] = 1
    Image.fromarray(mask).save(folder / "Mask.png")
    assert ((capture_in(folder).pixels[..., 3] != MISSING) == mask).all()
    Image.fromarray(mask.T).save(folder / "Mask.png")
    with pytest.raises(PipelineError, match=r"Mask.png has 6 × 8 pixels, and lamp one.png has 8 × 6"):
        capture_in(folder)


def test_floats_of_any_brightness_keep_their_precision(folder):
    for name, picture in zip(NAMES, PICTURES, strict=True):
        (folder / name).unlink()
        write_bitmap((folder / name).with_suffix(".exr"), picture * 1e7)
    capture = capture_in(folder)
    np.testing.assert_allclose(capture.pixels[..., :3].astype(float) * capture.unit, PICTURES * 1e7, rtol=2e-3)


def test_a_large_capture_is_averaged_down_and_a_huge_one_refused_at_its_first_picture(folder, monkeypatch, caplog):
    monkeypatch.setattr(stack, "MAX_PIXELS", 50)
    means = PICTURES.reshape(4, 3, 2, 4, 2, 3).mean(axis=(2, 4))
    np.testing.assert_allclose(capture_in(folder).pixels[..., :3], means, atol=0.006)
    assert "averaged down to 4 × 3" in caplog.text

    monkeypatch.setattr(stack, "MAX_READ_PIXELS", 100)
    (folder / NAMES[1]).write_text("never opened")
    with pytest.raises(PipelineError, match="the limit is 100 pixels"):
        capture_in(folder)


def test_black_photographs_are_refused():
    with pytest.raises(PipelineError, match="black"):
        load_material(write_stack(Path("black"), 0 * PICTURES, dome(4)))


def test_a_table_with_uv_gives_the_same_stack_in_any_order():
    photo, row, column = np.indices(PICTURES.shape[:3]).reshape(3, -1)
    uv = np.column_stack([(column + 0.5) / 8, (row + 0.5) / 6])
    numbers = np.hstack([uv, np.tile([0, 0, 1], (len(uv), 1)), LAMPS[photo], PICTURES.reshape(-1, 3)])
    header = "u,v,wi_x,wi_y,wi_z,wo_x,wo_y,wo_z,value_r,value_g,value_b"
    np.savetxt("table.csv", np.random.default_rng(0).permutation(numbers), "%.4f", ",", header=header)
    capture = capture_of(Path("table.csv"), read_table(Path("table.csv")))
    order = (capture.lamps[:, :3] @ LAMPS.T).argmax(axis=0)
    np.testing.assert_allclose(capture.pixels[order, ..., :3], PICTURES, atol=1e-3)
    assert capture.directions is None
