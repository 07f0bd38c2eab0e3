"""Texture sets as each program names and packs them. Every image has one value on each of its halves."""

import io
import logging
import zipfile
from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
import tifffile
from helpers import write_bitmap
from PIL import Image

from pipeline import PipelineError
from pipeline.readers.pbr_maps.image_folder import ImageFolder
from pipeline.readers.pbr_maps.material import read_maps

# Stored values, as (left, right).
COLOR = ((0.8, 0.6, 0.2), (0.6, 0.2, 0.2))
LINEAR_COLOR = ((0.6038, 0.3185, 0.0331), (0.3185, 0.0331, 0.0331))
ROUGHNESS = (0.2, 0.6)
GLOSS = (0.8, 0.4)
METALLIC = (1.0, 0.0)
CUT_OUT = (0.0, 1.0)
OCCLUSION = (0.9, 0.7)
WHITE = (1.0, 1.0)
BLACK = (0.0, 0.0)
OPENGL = ((0.6, 0.8, 0.8873),) * 2
DIRECTX = ((0.6, 0.2, 0.8873),) * 2
FOUR_PERCENT = (0.22, 0.22)  # in sRGB


def packed(*maps):
    """The channels of several maps in one image."""
    return tuple(np.hstack([entry[half] for entry in maps]) for half in (0, 1))


ORM = packed(OCCLUSION, ROUGHNESS, METALLIC)
UNITY = packed(METALLIC, METALLIC, METALLIC, GLOSS)
POT = {"base_color": LINEAR_COLOR, "roughness": ROUGHNESS, "metallic": METALLIC}
CLAY = {"base_color": LINEAR_COLOR, "roughness": ROUGHNESS}
LEAF = {"base_color": LINEAR_COLOR, "opacity": CUT_OUT}
BUMPY = {"normalmap": OPENGL}


def halves(values):
    return np.repeat(np.reshape(values, (1, 2, -1)), 4, axis=1).repeat(8, axis=0)


def write(files):
    for name, values in files.items():
        path = Path("set", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".exr"):
            write_bitmap(path, np.float32(halves(values)))
        else:
            Image.fromarray(np.uint8(np.rint(255 * halves(values))).squeeze()).save(path)


def read(name=None, path="set", **overrides):
    """The texels of each bitmap, by its key."""
    material = read_maps(ImageFolder(Path(path)), name, overrides)[0]
    texels = {}
    while material:
        bitmaps = {key: value for key, value in material.items() if isinstance(value, dict) and "data" in value}
        texels |= {key: np.array(bitmap["data"]) for key, bitmap in bitmaps.items()}
        material = material.get("bsdf")
    return texels


def assert_reads_as(texels, expected, atol=0.005):
    assert texels.keys() == expected.keys()
    for key, values in expected.items():
        np.testing.assert_allclose(texels[key], halves(values), atol=atol, err_msg=key)


class Messages(logging.Handler):
    def __init__(self):
        super().__init__()
        self.text = ""
        self.warnings = ""

    def emit(self, record):
        self.text += record.getMessage() + "\n"
        if record.levelno >= logging.WARNING:
            self.warnings += record.getMessage() + "\n"


@pytest.fixture
def messages(caplog):
    caplog.set_level(logging.INFO, "pipeline")
    handler = Messages()
    logging.getLogger("pipeline").addHandler(handler)
    yield handler
    logging.getLogger("pipeline").removeHandler(handler)


CONVENTIONS = {
    "Unity": ({"Pot_AlbedoTransparency.png": packed(COLOR, WHITE), "Pot_MetallicSmoothness.png": UNITY}, POT),
    "Unity, plain name": ({"Pot_Albedo.png": COLOR, "Pot_Metallic.tga": UNITY}, POT),
    "Unity, smoothness in albedo": ({"Pot_AlbedoSmoothness.png": packed(COLOR, GLOSS)}, CLAY),
    "HDRP": ({"Pot_BaseMap.png": COLOR, "Pot_MaskMap.png": packed(METALLIC, OCCLUSION, BLACK, GLOSS)}, POT),
    "glTF": ({"Default_albedo.png": COLOR, "Default_metalRoughness.png": ORM, "Default_emissive.png": BLACK}, POT),
    "glTF, short": ({"Pot_baseColorTexture.png": COLOR, "Pot_Metal_Rough.png": ORM}, POT),
    "glTF, with occlusion": ({"Pot_BaseColor.png": COLOR, "Pot_OcclusionRoughMetal.png": ORM}, POT),
    "Blender": ({"Old-Pot_Base_color.png": COLOR, "Old-Pot_Metallic_png-Old-Pot_Roughness_png.png": ORM}, POT),
    "Blender, three parts": ({"a_2K_Color.png": COLOR, "a_2K_AO-a_2K_Metalness-a_2K_Roughness.png": ORM}, POT),
    "Blender, no metal": ({"a_diff.png": COLOR, "a_ao-a_rough.png": packed(OCCLUSION, ROUGHNESS, WHITE)}, CLAY),
    "Blender, lone map": ({"a_diff.png": COLOR, "a_rough.png": packed(WHITE, ROUGHNESS, WHITE)}, CLAY),
    "Blender, cut-out": ({"a_Color-a_Opacity.png": packed(COLOR, CUT_OUT)}, LEAF),
    "Unreal": ({"T_Pot_D.png": COLOR, "T_Pot_N.png": DIRECTX, "T_Pot_ORM.png": ORM}, POT | BUMPY),
    "Unreal, RMA": ({"T_Pot_BC.png": COLOR, "T_Pot_RMA.png": packed(ROUGHNESS, METALLIC, OCCLUSION)}, POT),
    "Unreal, MRA": ({"T_Pot_BC.png": COLOR, "T_Pot_MRA.png": packed(METALLIC, ROUGHNESS, OCCLUSION)}, POT),
    "letters": ({"pot_d.png": COLOR, "pot_n.png": OPENGL, "pot_r.png": ROUGHNESS}, CLAY | BUMPY),
    "Fab": (
        {"T_abc_2K_B.PNG": COLOR, "T_abc_2K_N.PNG": DIRECTX, "T_abc_2K_ORM.PNG": ORM, "T_abc_2K_H.PNG": GLOSS},
        POT | BUMPY,
    ),
    "Quixel for Unreal": ({"T_abc_4K_D.png": COLOR, "T_abc_4K_ORDp.png": packed(OCCLUSION, ROUGHNESS, GLOSS)}, CLAY),
    "Quixel": (
        {
            "abc_2K_Albedo.png": COLOR,
            "abc_2K_Cavity.png": OCCLUSION,
            "abc_2K_Gloss.png": GLOSS,
            "abc_2K_Normal_LOD0.png": OPENGL,
            "abc_2K_Normal_LOD1.png": DIRECTX,
            "abc_2K_Specular.png": FOUR_PERCENT,
            "abc_Preview.png": WHITE,
            "Thumbs/1k/abc_1K_Albedo.png": WHITE,
        },
        CLAY | BUMPY,
    ),
    "Substance, OpenColorIO": (
        {"Pot_BaseColor_Utility - sRGB - Texture.1001.png": COLOR, "Pot_Roughness_Utility - Raw.1001.png": ROUGHNESS},
        CLAY,
    ),
    "Substance, sRGB floats": ({"Pot_BaseColor_sRGB.exr": COLOR, "Pot_Roughness_Non-Color.png": ROUGHNESS}, CLAY),
    "Substance, linear bytes": ({"Pot_BaseColor_Utility - Linear - sRGB.png": COLOR}, {"base_color": COLOR}),
    # The red and green of sRGB, in ACEScg.
    "Substance, ACEScg": (
        {"Pot_BaseColor_ACES - ACEScg.exr": ((0.6131, 0.0702, 0.0206), (0.3395, 0.9164, 0.1096))},
        {"base_color": ((1, 0, 0), (0, 1, 0))},
    ),
    "Poliigon, metalness": (
        {
            "Pot01_COL_VAR1_2K_METALNESS.png": COLOR,
            "Pot01_COL_VAR2_2K_METALNESS.png": WHITE,
            "Pot01_METALNESS_2K_METALNESS.png": METALLIC,
            "Pot01_NRM16_2K_LOD0_METALNESS.tif": OPENGL,
            "Pot01_ROUGHNESS_2K_METALNESS.png": ROUGHNESS,
        },
        POT | BUMPY,
    ),
    "Poliigon, specular": (
        {
            "Pot_COL_3K_SPECULAR.png": COLOR,
            "Pot_GLOSS_3K_SPECULAR.png": GLOSS,
            "Pot_REFL_3K_SPECULAR.png": FOUR_PERCENT,
        },
        CLAY,
    ),
    "Poliigon, cut-out": ({"Leaf_COL_2K.png": COLOR, "Leaf_ALPHAMASKED_2K.png": packed(COLOR, CUT_OUT)}, LEAF),
    "cut-out in the colour": ({"Leaf_albedo.png": packed(COLOR, CUT_OUT)}, LEAF),
    "cut-out twice": ({"Leaf_albedo.png": packed(COLOR, CUT_OUT), "Leaf_cutout.png": CUT_OUT}, LEAF),
    "opacity in alpha": ({"Leaf_albedo.png": COLOR, "Leaf_opacity.png": packed(WHITE, CUT_OUT)}, LEAF),
    "bare name": ({"Wall.png": COLOR, "Wall_roughness.png": ROUGHNESS}, CLAY),
    "bare name like a map's": ({"rusty_metal.png": COLOR, "rusty_metal_rough.png": ROUGHNESS}, CLAY),
    "set that ends in base": ({"Lamp_Base_Color.png": COLOR, "Lamp_Base_Roughness.png": ROUGHNESS}, CLAY),
    "set that ends in coat": ({"Fur_Coat_Color.png": COLOR, "Fur_Coat_Roughness.png": ROUGHNESS}, CLAY),
    "folder like a map's name": (
        {"metal/albedo.png": COLOR, "metal/rough.png": ROUGHNESS, "metal/metal.png": METALLIC},
        POT,
    ),
    "maps of two sizes": ({"Pot_Color_4k.png": COLOR, "Pot_Rough_2k.png": ROUGHNESS}, CLAY),
}


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_a_convention_is_read_with_no_warning_and_every_image_is_named(convention, messages):
    files, expected = CONVENTIONS[convention]
    write(files)
    assert_reads_as(read(), expected)
    assert messages.warnings == ""
    assert [name for name in files if name not in messages.text] == []


SIGNED = ((0.2, 0.6, 0.7746), (-0.6, 0.0, 0.8))
X = (0.6, 0.2)
Y = (0.8, 0.5)
NORMALS = {
    "signed": ("exr", SIGNED),
    "signed, with no z": ("exr", packed((0.2, -0.6), (0.6, 0.0), BLACK)),
    "unsigned floats": ("exr", packed(X, Y, (0.8873, 0.9))),
    "blue at zero": ("png", packed(X, Y, BLACK)),
    "blue at one half": ("png", packed(X, Y, (0.5, 0.5))),
    "two channels": ("png", packed(X, Y)),
    "x in alpha": ("png", packed(WHITE, Y, Y, X)),
}


@pytest.mark.parametrize("storage", NORMALS)
def test_normals_are_the_same_however_they_are_stored(storage, messages):
    suffix, values = NORMALS[storage]
    write({"a_color.png": COLOR, f"a_normal_gl.{suffix}": values})
    np.testing.assert_allclose(2 * read()["normalmap"] - 1, halves(SIGNED), atol=0.01)
    assert messages.warnings == ""


def test_an_exr_with_only_red_and_green_is_a_normal_map():
    write({"a_color.png": COLOR})
    xy = np.float32(halves(SIGNED)[..., :2])
    write_bitmap("set/a_normal_gl.exr", xy, mi.Bitmap.PixelFormat.MultiChannel, ["R", "G"])
    np.testing.assert_allclose(2 * read()["normalmap"] - 1, halves(SIGNED), atol=0.01)


def test_a_flat_signed_normal_map_is_flat():
    write({"a_color.png": COLOR, "a_normal.exr": ((0, 0, 1),) * 2})
    np.testing.assert_allclose(read()["normalmap"], halves(((0.5, 0.5, 1),) * 2))


@pytest.mark.parametrize("dtype", ["uint16", "float16", "float32"])
@pytest.mark.parametrize("layout", ["plain", "lzw", "planes", "big-endian"])
def test_a_deep_tiff_keeps_every_bit(dtype, layout):
    scale = 65535 if dtype == "uint16" else 1
    stored = (scale * np.random.default_rng(0).random((6, 5, 4))).astype(dtype)
    options = {"lzw": {"compression": "lzw", "predictor": True}, "big-endian": {"byteorder": ">"}}.get(layout, {})
    write({"a_color.png": COLOR})
    if layout == "planes":
        tifffile.imwrite("set/a_maskmap.tif", np.moveaxis(stored, 2, 0), photometric="rgb", planarconfig="separate")
    else:
        tifffile.imwrite("set/a_maskmap.tif", stored, photometric="rgb", **options)
    texels = read()
    np.testing.assert_allclose(texels["metallic"][..., 0], np.float64(stored[..., 0]) / scale, atol=1e-6)
    np.testing.assert_allclose(texels["roughness"][..., 0], 1 - np.float64(stored[..., 3]) / scale, atol=1e-6)


@pytest.mark.parametrize("alpha", ["unspecified", "unassalpha", "assocalpha"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_each_kind_of_alpha_in_a_tiff_is_a_cut_out(alpha, dtype):
    stored = halves(packed(COLOR, (0.6, 1.0)))
    if alpha == "assocalpha":
        stored[..., :3] *= stored[..., 3:]
    Path("set").mkdir()
    pixels = np.rint(np.iinfo(dtype).max * stored).astype(dtype)
    tifffile.imwrite("set/a_color.tif", pixels, photometric="rgb", extrasamples=[alpha])
    assert_reads_as(read(), {"base_color": LINEAR_COLOR, "opacity": (0.6, 1.0)}, atol=0.01)


@pytest.mark.filterwarnings("ignore:Truncated File Read")
def test_a_tiff_that_is_cut_short_is_refused():
    whole = io.BytesIO()
    tifffile.imwrite(whole, np.ones((16, 16, 3), np.uint16), photometric="rgb", compression="lzw")
    Path("set").mkdir()
    for length in [*range(4, 200, 7), len(whole.getvalue()) - 40]:
        Path("set/a_color.tif").write_bytes(whole.getvalue()[:length])
        with pytest.raises(PipelineError, match=r"a_color\.tif is"):
            read()


@pytest.mark.parametrize(
    "files",
    [
        {"a_specular.png": (COLOR[0], (0.22,) * 3), "a_glossiness.png": GLOSS},
        {"a_specularGlossiness.png": packed((COLOR[0], (0.22,) * 3), GLOSS)},
        {"a_specular.png": packed((COLOR[0], (0.22,) * 3), GLOSS)},
    ],
)
def test_a_metal_takes_its_colour_from_the_specular_map(files, messages):
    write({"a_diffuse.png": ((0, 0, 0), COLOR[1]), **files})
    assert_reads_as(read(), POT)
    assert messages.warnings == ""


def test_the_specular_workflow_keeps_both_colours_between_metal_and_paint():
    random = np.random.default_rng(0)
    base_color = random.uniform(0.3, 1, (8, 8, 3))
    metallic = random.uniform(0.1, 1, (8, 8, 1))
    Path("set").mkdir()
    write_bitmap("set/a_diffuse.exr", np.float32((1 - metallic) * base_color))
    write_bitmap("set/a_specular.exr", np.float32(0.04 * (1 - metallic) + metallic * base_color))
    texels = read(specular="a_specular.exr")
    np.testing.assert_allclose(texels["base_color"], base_color, atol=1e-4)
    np.testing.assert_allclose(texels["metallic"], metallic, atol=1e-4)


@pytest.mark.parametrize("shared", ["pot_shared_", "pot_", "", "shared/"])
def test_sets_share_the_maps_that_they_lack(shared, messages):
    write({"pot_red_color.png": COLOR, "pot_white_color.png": WHITE, "pot_white_rough.png": WHITE})
    write({f"{shared}metallic.png": METALLIC, f"{shared}roughness.png": ROUGHNESS})
    with pytest.raises(PipelineError, match=r"2 texture sets.*potred, potwhite\.$"):
        read()
    assert_reads_as(read("pot_red"), POT)
    assert "not used    pot_white_color.png, pot_white_rough.png" in messages.text
    assert_reads_as(read("pot_white"), {"base_color": WHITE, "roughness": WHITE, "metallic": METALLIC})
    assert messages.warnings == ""


def test_a_set_whose_name_ends_like_a_map_keeps_its_maps():
    write({"rusty_diff.png": WHITE, "rusty_rough.png": WHITE, "rusty_nor.png": OPENGL})
    write({"rusty_metal_diff.png": COLOR, "rusty_metal_rough.png": ROUGHNESS})
    assert_reads_as(read("rusty_metal"), CLAY)


def test_a_whole_set_borrows_nothing_from_another():
    write(
        {"pot_color.png": WHITE, "pot_metallic.png": WHITE, "pot_old_color.png": COLOR, "pot_old_rough.png": ROUGHNESS}
    )
    assert_reads_as(read("pot_old"), CLAY)


@pytest.mark.parametrize(("first", "second"), [(".1001", ".1002"), ("_1001", "_1011"), ("_u1_v1", "_u2_v1")])
def test_udim_tiles_are_never_mixed(first, second, messages):
    write({f"m_Color{first}.png": WHITE, f"m_Color{second}.png": COLOR, f"m_Roughness{second}.png": ROUGHNESS})
    with pytest.raises(PipelineError, match=r"2 UDIM tiles.*bsdf\.id="):
        read()
    assert_reads_as(read(f"m{second}"), CLAY)
    assert messages.warnings == ""
    assert_reads_as(read(first[1:]), {"base_color": WHITE})
    assert f"m_Roughness{second}.png" in messages.warnings


LOSSES = {
    "a_emissive.png": (COLOR, "lacks emission"),
    "a_2k_emissive.png": (COLOR, "lacks emission"),
    "a_clearcoat.png": (WHITE, "+bsdf.maps.clearcoat=FILE"),
    "a_translucency.png": (COLOR, "scatters"),
    "a_specular.png": ((1.0, 0.1), "+bsdf.specular="),
    "a_height.png": (GLOSS, "no normal map"),
    "a_mask.png": (CUT_OUT, "may also mean"),
    "a_m.png": (ORM, "does not say clearly"),
    "a_orm.png": (packed(ORM, GLOSS), "alpha channel"),
    "a_roughness.png": (ORM, "only red is read"),
    "a_roughness.exr": ((0.5, 3.0), "clipped"),
    "a_metallic.exr": ((0.5, np.nan), "NaN"),
    "a_roughness_sRGB.png": (ROUGHNESS, "color_space=srgb"),
    "a_metallicSmoothness.png": (METALLIC, "has no alpha"),
    "a_normal.png": (((0.5, 0.5, 1), (0.5, 0.5, 0)), "tangent space"),
    "lid_roughness.png": (ROUGHNESS, "another set"),
    "a_normal.dds": (OPENGL, "cannot be read"),
}


@pytest.mark.parametrize("name", LOSSES)
def test_what_is_dropped_or_unclear_is_a_warning(name, messages):
    values, words = LOSSES[name]
    write({"a_color.png": COLOR, name: values})
    read()
    assert name in messages.warnings
    assert words in messages.warnings


def test_what_the_user_has_decided_needs_no_warning(messages):
    write({"a_color.png": packed(COLOR, GLOSS), "a_coat.png": METALLIC, "a_mask.png": CUT_OUT})
    assert_reads_as(read(clearcoat="a_coat.png", opacity="none"), {"base_color": LINEAR_COLOR, "clearcoat": METALLIC})
    assert messages.warnings == ""


def test_letters_alone_are_not_maps():
    write({"Wall_A.png": COLOR, "Wall_B.png": COLOR})
    with pytest.raises(PipelineError, match=r"no colour map.*Wall_A\.png, Wall_B\.png"):
        read()


def test_a_zip_with_a_bare_name_and_shared_maps_is_its_folder():
    write({"Wall.png": COLOR, "shared_roughness.png": ROUGHNESS, "Wall_metallic.png": METALLIC})
    with zipfile.ZipFile("set.zip", "w") as archive:
        for file in Path("set").iterdir():
            archive.write(file, f"Wall/{file.name}")
    assert_reads_as(read(path="set.zip"), POT)
