import shutil
import zipfile
from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
from helpers import write_bitmap
from PIL import Image
from test_textures import write_set

from pipeline import PipelineError
from pipeline.materials.single import load_material
from pipeline.readers.pbr_maps.image_folder import ImageFolder
from pipeline.readers.pbr_maps.material import read_maps
from pipeline.readers.pbr_maps.names import place_all

SETS = {
    "ambientCG": {
        "Metal053C.png": "preview",
        "Metal053C_1K-JPG_Color.jpg": "base_color",
        "Metal053C_1K-JPG_Metalness.jpg": "metallic",
        "Metal053C_1K-JPG_NormalDX.jpg": "directx",
        "Metal053C_1K-JPG_AmbientOcclusion.jpg": "unused",
    },
    "Poly Haven": {
        "rusty_metal.png": "preview",
        "textures/rusty_metal_col_1_4k.png": "base_color",
        "textures/rusty_metal_nor_gl_4k.exr": "opengl",
        "textures/rusty_metal_arm_4k.jpg": "packed",
    },
    "Substance": {
        "Rough Wall_Base_Color.1001.PNG": "base_color",
        "Rough Wall_Normal_OpenGL.1001.png": "opengl",
        "Rough Wall_OcclusionRoughnessMetallic.1001.tga": "packed",
        "Rough Wall_Mixed_AO.1001.png": "unused",
    },
    "Poliigon": {"Oak01_COL_2K_METALNESS.png": "base_color", "Oak01_METALNESS_2K_METALNESS.png": "metallic"},
    "bare": {"albedo.jpg": "base_color", "glossiness.jpg": "gloss", "normal map.jpg": "normal"},
}


@pytest.mark.parametrize("maker", SETS)
def test_names_give_roles_and_one_set(maker):
    placed = place_all(SETS[maker])
    assert {entry.file: entry.kind for entry in placed} == SETS[maker]
    assert len({entry.set_name for entry in placed if entry.kind != "preview"}) == 1


def texels(path, name=None, **overrides):
    material = read_maps(ImageFolder(Path(path)), name, overrides)[0]
    maps = material.get("bsdf", material) | {"normal": material.get("normalmap")}
    return {role: np.array(entry["data"]) for role, entry in maps.items() if isinstance(entry, dict)}


def assert_same(first, second, atol=1e-6):
    assert first.keys() == second.keys()
    for role in first:
        np.testing.assert_allclose(first[role], second[role], atol=atol, err_msg=role)


@pytest.fixture
def clean():
    return texels(write_set(Path("set")))


def pixels(name):
    return np.array(Image.open(f"set/Patch_1K_{name}.png"))


def test_a_zip_from_a_mac_is_the_folder(clean):
    with zipfile.ZipFile("Set.ZIP", "w") as archive:
        for file in Path("set").iterdir():
            archive.write(file, f"my set/{file.name}")
            archive.writestr(f"__MACOSX/my set/._{file.name}", "junk")
    assert_same(texels("Set.ZIP"), clean)
    assert load_material("Set.ZIP").fingerprint == load_material("set").fingerprint


def test_a_zip_that_is_damaged_or_holds_no_maps_says_so(clean):
    with zipfile.ZipFile("set.zip", "w") as archive, zipfile.ZipFile("nets.zip", "w") as nets:
        archive.write("set/Patch_1K_Color.png")
        nets.writestr("chrome.h5", "")
    content = Path("set.zip").read_bytes()
    Path("set.zip").write_bytes(content[:100] + bytes(20) + content[120:])
    for name, words in {"set.zip": r"CRC.*download it again\.$", "nets.zip": "no texture maps. Unzip"}.items():
        with pytest.raises(PipelineError, match=words):
            load_material(name)


def test_other_ways_to_store_the_same_maps(clean, capsys):
    Path("other").mkdir()
    Image.fromarray(pixels("Color")).convert("RGBA").save("other/a_diff.tif")
    Image.fromarray(np.uint16(255 - pixels("Roughness")) * 257).save("other/a_gloss.png")
    write_bitmap("other/a_metal.exr", np.float32(pixels("Metalness") / 255))
    flipped = pixels("NormalGL") * [1, -1, 1] + [0, 255, 0]
    mi.Bitmap(np.uint16(flipped * 257)).write("other/a_normal.png")
    assert_same(texels("other"), clean)
    assert "a_normal.png: 32 × 32, linear, DirectX (measured)" in capsys.readouterr().out


def test_each_reading_can_be_overridden(clean):
    changed = texels("set", normal={"convention": "directx"}, base_color={"color_space": "linear"}, metallic="none")
    np.testing.assert_allclose(changed["normal"][..., 1], 1 - clean["normal"][..., 1], atol=1e-6)
    np.testing.assert_allclose(changed["base_color"], pixels("Color") / 255, atol=1e-6)
    assert "metallic" not in changed
    blue = texels("set", roughness={"file": "Patch_1K_Color.png", "channel": 2})
    np.testing.assert_allclose(blue["roughness"][..., 0], pixels("Color")[..., 2] / 255, atol=1e-6)
    assert "base_color" in blue


def test_two_sets_are_listed_and_one_is_chosen(clean):
    shutil.copy("set/Patch_1K_Color.png", "set/Other_Color.png")
    with pytest.raises(PipelineError, match=r"2 texture sets.*other, patch"):
        texels("set")
    assert_same(texels("set", "Patch"), clean)


def test_an_image_that_cannot_be_placed_is_named(clean, capsys):
    shutil.copy("set/Patch_1K_Color.png", "set/IMG_7.png")
    assert_same(texels("set"), clean)
    assert "IMG_7.png" in capsys.readouterr().err
    Path("set/Patch_1K_Color.png").unlink()
    with pytest.raises(PipelineError, match=r"no colour map.*IMG_7"):
        texels("set")
    assert_same(texels("set", base_color="IMG_7.png"), clean)


def test_damaged_and_huge_images_are_refused(clean):
    colour = Path("set/Patch_1K_Color.png")
    colour.write_bytes(colour.read_bytes()[:900])
    with pytest.raises(PipelineError, match=r"Color\.png is not a whole image"):
        texels("set")
    Image.new("1", (9000, 9000)).save(colour)
    with pytest.raises(PipelineError, match="9,000 × 9,000 texels, and the limit"):
        texels("set")


@pytest.mark.slow
def test_the_command_line_overrides_a_role(clean, command):
    shutil.copy("set/Patch_1K_Metalness.png", "set/é (1).png")
    roles = ("+bsdf.maps.roughness=é (1).png", "+bsdf.maps.normal.convention=directx", "+bsdf.clearcoat=1")
    small = ("steps=5", "model.width=4", "model.depth=1", "texture.resolution=2")
    output = command("train", "bsdf=file", "bsdf.path=set", *roles, *small, "hydra.run.dir=run")
    assert "roughness   é (1).png" in output
    assert "DirectX" in command("evaluate", "run=run")
    assert "already complete" in command("train", "resume=run", "+bsdf.clearcoat=1")
