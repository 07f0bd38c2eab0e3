"""`to=web` in a browser, against Mitsuba's path tracer."""

import base64
import itertools
import json
import os
import queue
import shutil
import signal
import struct
import subprocess
import sys
from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
from browsers import (
    QuietHandler,
    chromium,
    decoded,
    in_mitsuba,
    in_srgb,
    mesh_of,
    psnr,
    served,
    sheet_in_pytorch,
    watched_page,
    write_sky,
)
from gltf_pictures import source_scene
from helpers import in_full, thinned
from neural_assets import edited, scores_by_cell, shapes_of, write_mixed_chart
from stored_models import KINDS, exported, stored
from texture_sets import write_set

import pipeline
from pipeline.exports.writing import export
from pipeline.materials.single import load_material
from pipeline.model.model_file import read_model
from pipeline.run_folder import RunFolder

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="it runs the system's Chromium")]

PANEL_WIDTH = 285  # 19 rem
FOV = np.degrees(2 * np.arctan(0.3))
LAMP_COSINE = 0.995
FAR = 1000.0
MAX_PASSES = 2048


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def opened(browser):
    """`opened(path, size)`. Afterwards, the page must have logged no error and asked for nothing."""
    requests = []
    with watched_page(browser, has_touch=True) as page:
        page.on("request", lambda request: request.is_navigation_request() or requests.append(request.url))

        def open_page(path, size=32, script=""):
            page.set_viewport_size({"width": 700, "height": 500})
            page.add_init_script(f"{script}; {sized(size)}")
            page.goto(path.as_uri())
            wait_until_compiled(page)
            return page

        yield open_page
    assert not requests


def sized(size):
    """Return a script that gives the picture this size from the start, since software draws slowly."""
    sheet = f"const sheet = new CSSStyleSheet(); sheet.replaceSync('main {{ width: {size}px; height: {size}px }}');"
    return f"{sheet} document.adoptedStyleSheets = [sheet];"


def wait_until_compiled(page):
    page.wait_for_function("() => !byId('notice').textContent.includes('Compiling')")


def picture(page, passes):
    page.wait_for_function(f"() => renderer.passes >= {passes}")
    return decoded(page.evaluate("canvas.toDataURL()"))


def dropped(page, path):
    """Drop a file on the page, and return the notice."""
    script = """([name, text]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([Uint8Array.from(atob(text), (x) => x.charCodeAt(0))], name));
        canvas.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
    }"""
    page.evaluate(script, [path.name, base64.b64encode(path.read_bytes()).decode()])
    page.wait_for_function("() => !byId('notice').textContent.includes('Reading')", polling=50)
    return page.text_content("#notice")


def plugin(kind, **properties):
    pipeline.register()
    return mi.load_dict({"type": "neural", "filename": str(stored(kind)), "shared": True, **properties})


def sphere(bsdf, is_textured):
    """Return the page's sphere: two halves, each with the unit square of uv."""
    if not is_textured:
        return {"type": "sphere", "to_world": mi.ScalarTransform4f().rotate([1, 0, 0], -90), "bsdf": bsdf}
    side = 97
    half, v, u = np.meshgrid([0, 1], np.linspace(1e-4, 1 - 1e-4, side), np.linspace(0, 1, side), indexing="ij")
    azimuth = np.pi * (u + half - 0.5)
    points = np.stack([np.sin(np.pi * v) * np.sin(azimuth), np.cos(np.pi * v), np.sin(np.pi * v) * np.cos(azimuth)], -1)
    corners = np.arange(u.size).reshape(u.shape)[:, :-1, :-1, None]
    faces = corners + np.array([0, side, side + 1, 0, side + 1, 1])
    return mesh_of(points, points, np.stack([u, v], -1), faces, bsdf)


def studio_of(page):
    script = """() => new Promise((done) => {
        const reader = Object.assign(new FileReader(), { onload: () => done(reader.result) });
        reader.readAsDataURL(new Blob([studio().rgb]));
    })"""
    rgb = np.frombuffer(base64.b64decode(page.evaluate(script).partition(",")[2]), np.float32)
    return mi.Bitmap(rgb.reshape(512, 1024, 3).copy())


def same_scene(uniforms, shapes, sky, spp):
    """Render the page's scene in Mitsuba. The lamp is a far sphere."""
    radiance = uniforms["lamp_irradiance"][0] / (2 * np.pi * (1 - LAMP_COSINE))
    lamp = {
        "type": "sphere",
        "center": (FAR * np.array(uniforms["lamp"])).tolist(),
        "radius": FAR * np.sqrt(1 - LAMP_COSINE**2),
        "emitter": {"type": "area", "radiance": radiance},
    }
    objects = {**shapes, "sky": {"type": "envmap", "bitmap": sky}} | ({"lamp": lamp} if radiance else {})
    return in_mitsuba(objects, uniforms["eye"], FOV, uniforms["size"][0], spp)


# Mitsuba scales a bump map's slopes by the shape's size, and a relief's parallax by the stretch of its uv. An export
# does neither, so those kinds are held to PyTorch below.
@pytest.mark.parametrize("kind", thinned([kind for kind in KINDS if kind not in ("3-bump", "3-relief")], "2-textured"))
def test_it_converges_to_mitsubas_picture(kind, opened):
    page = opened(exported(kind, "web"))
    assert dropped(page, write_sky("sky.hdr")) == ""
    if kind == "2-delta":  # Delta lobes meet the lamp only by chance, and both pictures would be noisy.
        page.press("[name=Lamp]", "Home")
    passes = 256 if kind == "2-textured" else MAX_PASSES  # paths that go through the sphere are noisier
    found = picture(page, passes)
    properties = {"2-collection": {"member": "chalk"}, "2-family": {}}.get(kind, KINDS[kind][2])
    bsdf = plugin(kind, **{"level": 0} if "level" in properties else properties)
    ball = sphere(bsdf, is_textured="level" in properties)
    expected = same_scene(page.evaluate("renderer.uniforms"), {"ball": ball}, mi.Bitmap("sky.hdr"), spp=2 * passes)
    assert expected.std() > 0.03
    assert psnr(found, expected) > (40 if kind == "2-textured" else 35)


SMOOTH_PLASTIC = {"type": "plastic", "diffuse_reflectance": {"type": "rgb", "value": [0.6, 0.1, 0.1]}}


@pytest.mark.full
@pytest.mark.parametrize("material", ["gold", "glass", pytest.param(SMOOTH_PLASTIC, id="smooth plastic"), write_set])
def test_left_idle_in_its_studio_it_shows_the_source(material, opened, fitted):
    run = fitted(material)
    page = opened(run.export("web"))
    found = picture(page, MAX_PASSES)
    source = load_material(RunFolder(run.directory).read_config().bsdf).surface.reference.bsdf
    ball = sphere(source, is_textured=material is write_set)
    assert psnr(found, same_scene(page.evaluate("renderer.uniforms"), {"ball": ball}, studio_of(page), 4096)) > 35


def glb_bytes(gltf, binary):
    text = json.dumps(gltf).encode()
    text += b" " * (-len(text) % 4)
    chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(binary), b"BIN") + binary
    return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks


def write_glb(path):
    """Write a folded sheet under two nested transforms. Return its corners in the world, their uvs and its faces."""
    positions = np.float32([[-1, 1, 0], [-1, -1, 0], [0, 1, -1], [0, -1, -1], [1, 1, 0], [1, -1, 0]])
    uvs = np.float32([[0, 0], [0, 1], [0.5, 0], [0.5, 1], [1, 0], [1, 1]])
    faces = np.uint16([[0, 1, 2], [2, 1, 3], [2, 3, 4], [4, 3, 5]])
    binary = np.hstack([positions, uvs]).tobytes() + faces.tobytes()
    half_turn = np.radians(10)
    gltf = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [
            {"rotation": [0, 0, np.sin(half_turn), np.cos(half_turn)], "translation": [5, 0, 0], "children": [1]},
            {"scale": [3, 2, 3], "mesh": 0},
        ],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0, "TEXCOORD_0": 1}, "indices": 2}]}],
        "accessors": [
            {"bufferView": 0, "componentType": 5126, "count": 6, "type": "VEC3"},
            {"bufferView": 0, "byteOffset": 12, "componentType": 5126, "count": 6, "type": "VEC2"},
            {"bufferView": 1, "componentType": 5123, "count": 12, "type": "SCALAR"},
        ],
        "bufferViews": [
            {"buffer": 0, "byteLength": 120, "byteStride": 20},
            {"buffer": 0, "byteOffset": 120, "byteLength": 24},
        ],
        "buffers": [{"byteLength": len(binary)}],
    }
    path.write_bytes(glb_bytes(gltf, binary))
    turn = np.array(mi.ScalarTransform4f().rotate([0, 0, 1], 20).matrix)[:3, :3]
    return (positions * [3, 2, 3] @ turn.T)[faces], uvs[faces]


@pytest.mark.parametrize("kind", [in_full("2-textured"), "2-horizon"])
def test_a_dropped_shape_is_path_traced_and_a_bad_file_is_named(kind, opened):
    page = opened(exported(kind, "web"))
    corners, uvs = write_glb(Path("sheet.glb"))
    sky = write_sky("sky.hdr")
    for name, content, words in (
        ("short.hdr", sky.read_bytes()[:2000], "short.hdr cannot be used: it is cut short"),
        ("short.glb", Path("sheet.glb").read_bytes()[:-30], "it is cut short"),
        ("text.glb", b"{}", "not a binary glTF file"),
        ("photo.jpg", b"", "only .hdr and .glb"),
    ):
        Path(name).write_bytes(content)
        assert words in dropped(page, Path(name))
    assert dropped(page, sky) == dropped(page, Path("sheet.glb")) == ""
    found = picture(page, passes=128)

    corners -= (corners.min(axis=(0, 1)) + corners.max(axis=(0, 1))) / 2
    corners /= np.linalg.norm(corners, axis=2).max()
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals = np.repeat(normals / np.linalg.norm(normals, axis=1, keepdims=True), 3, axis=0)
    sheet = mesh_of(corners, normals, uvs, np.arange(12), plugin(kind, level=0))
    assert (
        psnr(found, same_scene(page.evaluate("renderer.uniforms"), {"sheet": sheet}, mi.Bitmap(str(sky)), spp=256)) > 35
    )


def test_a_dropped_asset_has_each_material_on_its_own_meshes(opened):
    page = opened(exported("2-horizon", "web"), script=NO_FRAMES)
    path, names = write_mixed_chart(Path("chart.glb").absolute())
    damaged = edited(path, "damaged.glb", lambda _, network, program: program["path"].pop("pdf_prepared"))
    assert "damaged.glb cannot be used: a network is damaged" in dropped(page, damaged)
    assert dropped(page, write_sky("sky.hdr")) == dropped(page, path) == ""
    assert not page.is_visible("#figures")

    # The page shrinks the chart into the unit sphere. From this far, it just fills the picture.
    radius = np.hypot(2, 2)
    eye = np.array([0, 0, 2 / 0.3])
    script = """([eye, passes]) => {
        renderer.setSize(24, 24);
        Object.assign(renderer.uniforms, { eye, lamp: normalized([2, 2, 3]) });
        renderer.passes = 0;
        renderer.advance(assetTracer, programs[1], passes);
        return canvas.toDataURL();
    }"""
    found = decoded(page.evaluate(script, [list(eye / radius), 512]))
    uniforms = page.evaluate("renderer.uniforms") | {"eye": eye.tolist()}
    expected = same_scene(uniforms, shapes_of(source_scene(path)), mi.Bitmap("sky.hdr"), spp=1024)
    scores = scores_by_cell(found, expected, names)
    assert min(scores.values()) > 35, scores

    page.select_option("[name=shape]", "chart.glb, in this page's material")
    assert page.evaluate("assetTracer") is None
    assert page.is_visible("#figures")


def touch(page, *strokes):
    """Fingers move from the first points to the second."""
    session = page.context.new_cdp_session(page)
    for kind, points in (("touchStart", strokes[0]), ("touchMove", strokes[1]), ("touchEnd", [])):
        fingers = [{"x": x, "y": y, "id": index} for index, (x, y) in enumerate(points)]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})


# The first pass has the same random numbers every time, so it changes only if the scene does.
ONE_PASS = """() => {
    renderer.passes = 0;
    renderer.setSize(24, 24);
    Object.assign(renderer.uniforms, { eye: view.eye, lamp: view.lamp });
    renderer.advance(...programs, 1);
    return canvas.toDataURL();
}"""
NO_FRAMES = "window.requestAnimationFrame = () => {}"


@pytest.mark.parametrize("kind", thinned(["2-family", "2-collection", "2-textured"], "2-family"))
def test_each_control_changes_the_picture(kind, opened):
    page = opened(exported(kind, "web"), size=160, script=NO_FRAMES)

    def drag(start, end):
        page.mouse.move(*start)
        page.mouse.down()
        page.mouse.move(*end)
        page.mouse.up()

    def wheel(place, pixels):
        before = page.evaluate("view.distance")
        page.mouse.move(*place)
        page.mouse.wheel(0, pixels)
        page.wait_for_function(f"() => view.distance != {before}", polling=50)
        return page.evaluate("view.distance") / before

    def lamp_centre():
        box = page.locator("#lamp").bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    actions = {
        "drag": lambda: drag((140, 140), (130, 120)),
        "drag the lamp": lambda: drag(lamp_centre(), (100, 60)),
        "wheel over the lamp": lambda: wheel(lamp_centre(), -100),
        "swipe": lambda: touch(page, [(20, 140)], [(30, 150)]),
        "pinch": lambda: touch(page, [(20, 140), (120, 140)], [(30, 140), (110, 140)]),
        "arrow": lambda: page.press("#view", "ArrowUp"),
        "minus": lambda: page.press("#view", "-"),
        "lamp's arrow": lambda: page.press("#lamp", "ArrowLeft"),
        "reset": lambda: page.dispatch_event("#reset", "click"),
    }
    for slider in page.locator("input[type=range]").all():
        actions[slider.get_attribute("name")] = lambda x=slider: x.press(
            "End" if x.input_value() == "0" else "PageDown"
        )
    if kind == "2-collection":
        actions["member"] = lambda: page.select_option("[name=member]", index=1)
    actions |= {shape: lambda x=shape: page.select_option("[name=shape]", x) for shape in ("Ring", "Plane")}
    assert len(actions) == {"2-family": 17, "2-collection": 14, "2-textured": 14}[kind]

    before = page.evaluate(ONE_PASS)
    assert page.evaluate(ONE_PASS) == before
    for name, action in actions.items():
        action()
        after = page.evaluate(ONE_PASS)
        assert np.abs(decoded(after) - decoded(before)).max() > 0.01, name
        before = after

    # The plane is lit from behind too, a trackpad zooms gently, and the ring follows the pointer into a corner.
    page.evaluate("view.orbit(1, 0)")
    assert decoded(page.evaluate(ONE_PASS))[10:14, 10:14].mean() > 0.1
    assert 1 < wheel((20, 140), 4) < 1.01
    drag(lamp_centre(), (155, 5))
    np.testing.assert_allclose(lamp_centre(), (155, 5), atol=1)


@pytest.fixture(scope="module")
def phone(browser, tmp_path_factory):
    """One page on a phone, which draws only when it is told to."""
    path = export(RunFolder.finished(stored("2-textured")), "web", tmp_path_factory.mktemp("page"))
    with watched_page(browser, viewport={"width": 360, "height": 640}, has_touch=True, is_mobile=True) as page:
        page.add_init_script(NO_FRAMES)
        page.goto(path.as_uri())
        page.wait_for_function("() => programs", polling=50)
        yield page


def test_a_message_can_be_dismissed(phone):
    def tap():
        box = phone.locator("#dismiss").bounding_box()
        phone.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    for dismiss in (tap, lambda: phone.keyboard.press("Escape")):
        phone.set_input_files("#file", {"name": "photo.jpg", "mimeType": "image/jpeg", "buffer": b""})
        phone.wait_for_function("() => byId('notice').textContent.includes('cannot be used')", polling=50)
        assert phone.is_visible("#notice")
        dismiss()
        assert not phone.is_visible("#notice")


def test_a_finger_that_scrolls_leaves_a_slider_alone(phone):
    session = phone.context.new_cdp_session(phone)

    def stroke(share, right, down):
        """Start at this share of the slider's width. Return its position, the lamp's irradiance and the scroll."""
        phone.evaluate("document.querySelector('[name=Lamp]').scrollIntoView({ block: 'center' })")
        before = phone.evaluate("document.querySelector('aside').scrollTop")
        box = phone.locator("[name=Lamp]").bounding_box()
        x, y = box["x"] + share * box["width"], box["y"] + box["height"] / 2
        for kind, part in (("touchStart", 0), *(("touchMove", x) for x in (0.3, 0.6, 1) if right or down)):
            finger = {"x": x + part * right, "y": y + part * down}
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger]})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        phone.screenshot()  # which waits for a frame
        state = "[document.querySelector('[name=Lamp]').valueAsNumber, renderer.uniforms.lamp_irradiance[0] / 6]"
        return phone.evaluate(state), phone.evaluate("document.querySelector('aside').scrollTop") - before

    assert stroke(0.5, 0, 0)[0] == pytest.approx([0.5, 0.5], abs=0.03)
    dragged, _ = stroke(0.5, -80, 5)
    assert dragged == pytest.approx([0.24, 0.24], abs=0.03)
    after, scrolled = stroke(0.9, 10, -80)
    assert scrolled > 20
    assert after == dragged


@pytest.mark.parametrize(("pass_time", "most_passes"), [(400, 1), (20, 3), (0.1, 32)])
def test_a_frame_takes_only_the_passes_that_the_device_has_time_for(phone, pass_time, most_passes):
    """The clock is simulated. As in a software renderer, the device is never found busy, since it delays the frames."""
    script = """(passTime) => {
        let clock = 0;
        const counts = [];
        performance.now = () => clock;
        renderer.advance = (tracer, display, passes) => {
            counts.push(passes);
            clock += Math.max(passes * passTime, 17);
        };
        Object.defineProperty(renderer, "isBusy", { value: false, configurable: true });
        restart();
        for (let k = 0; k < 50; k++) frame();
        delete performance.now, delete renderer.advance, delete renderer.isBusy;
        return counts;
    }"""
    counts = phone.evaluate(script, pass_time)
    assert max(counts) == counts[-1] == most_passes


def test_quantized_uvs_and_instances_are_read(phone):
    """A triangle with 12-bit uv has two instances. The second is moved, turned by a right angle and doubled."""
    arrays = [
        (np.float32([[0, 0, 0], [1, 0, 0], [0, 1, 0]]), 5126),
        (np.uint16([[0, 0], [4095, 0], [0, 4095]]), 5123),
        (np.float32([[0, 0, 0], [4, 0, 0]]), 5126),
        (np.int16([[0, 0, 0, 32767], [0, 0, 23170, 23170]]), 5122),
        (np.float32([[1, 1, 1], [2, 2, 2]]), 5126),
    ]
    starts = np.cumsum([0, *(array.nbytes for array, _ in arrays)]).tolist()
    scale = 65535 / 4095
    texture = {"index": 0, "extensions": {"KHR_texture_transform": {"offset": [0.5, 0], "scale": [scale, 2 * scale]}}}
    instancing = {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": 2, "ROTATION": 3, "SCALE": 4}}}
    gltf = {
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0, "scale": [1, 3, 1], "extensions": instancing}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0, "TEXCOORD_0": 1}, "material": 0}]}],
        "materials": [{"normalTexture": texture}],
        "accessors": [
            {"bufferView": k, "componentType": kind, "normalized": kind != 5126}
            | {"count": len(array), "type": f"VEC{array.shape[1]}"}
            for k, (array, kind) in enumerate(arrays)
        ],
        "bufferViews": [{"buffer": 0, "byteOffset": a, "byteLength": b - a} for a, b in itertools.pairwise(starts)],
        "buffers": [{"byteLength": starts[-1]}],
    }
    glb = list(glb_bytes(gltf, b"".join(array.tobytes() for array, _ in arrays)))
    read = "([bytes, ownMap]) => [...readGlb(Uint8Array.from(bytes).buffer, ownMap).corners]"
    corners = np.reshape(phone.evaluate(read, [glb]), (-1, 8))
    np.testing.assert_allclose(corners[:, [3, 7]], 2 * [[0.5, 0], [1.5, 0], [0.5, 2]], atol=1e-5)
    in_the_world = np.array([[0, 0], [1, 0], [0, 3], [4, 0], [4, 6], [2, 0]])
    np.testing.assert_allclose(corners[:, :2], (in_the_world - [2, 3]) / np.hypot(2, 3), atol=1e-3)

    # A fit of this file has the transform already.
    corners = np.reshape(phone.evaluate(read, [glb, [scale, 0, 0.5, 0, 2 * scale, 0]]), (-1, 8))
    np.testing.assert_allclose(corners[:, 3].max(), 1 / scale, rtol=1e-5)


def sheet_scores(page, kind, side, along_u, frame):
    """Draw a sheet under the lamp alone. Return its PSNR against PyTorch with this frame, and with the opposite y."""
    script = """([alongU, eye, lamp]) => {
        renderer.setShape(patch(1, 1, (u, v) => [[alongU * (2 * u - 1), 1 - 2 * v, 0], [0, 0, 1]]));
        renderer.setEnvironment({ width: 1, height: 1, rgb: new Float32Array(3) });
        renderer.setSize(8, 8);
        Object.assign(renderer.uniforms, { eye, lamp: normalized(lamp), lamp_irradiance: [2] });
        renderer.passes = 0;
        renderer.advance(...programs, 64);
        return canvas.toDataURL();
    }"""
    eye = [0, 0, side / 0.3]
    lamp = [2 * along_u, 2, 2 * side]  # where no sharp highlight shows that the lamp is a disc
    found = decoded(page.evaluate(script, [along_u, eye, lamp]))
    scores = []
    for signs in (frame, np.multiply(frame, (1, -1, 1))):
        fine = 2 * sheet_in_pytorch(stored(kind), 32, eye, lamp, along_u, frame=signs, level=0)
        scores.append(psnr(found, in_srgb(fine.reshape(8, 4, 8, 4, 3).mean(axis=(1, 3)))))
    return scores


@pytest.mark.parametrize(
    ("side", "along_u", "frame"),
    [(1, 1, (1, 1, 1)), (1, -1, (-1, 1, 1)), (-1, 1, (-1, -1, -1)), (-1, -1, (1, -1, -1))],
)
def test_a_normal_map_is_lit_from_the_right_side_when_mirrored_and_from_behind(phone, side, along_u, frame):
    right, wrong = sheet_scores(phone, "2-textured", side, along_u, frame)
    assert right > 35
    assert wrong < 30


@pytest.mark.full
@pytest.mark.parametrize(("kind", "from_behind"), [("3-bump", (-1, 1, -1)), ("3-relief", (1, -1, -1))])
def test_a_bump_map_and_a_relief_have_y_along_v(opened, kind, from_behind):
    page = opened(exported(kind, "web"), script=NO_FRAMES)
    for side, frame in ((1, (1, -1, 1)), (-1, from_behind)):
        right, wrong = sheet_scores(page, kind, side, 1, frame)
        assert right > max(35, wrong + 5)


@pytest.mark.full
def test_the_panel_names_the_run_and_follows_the_member_also_after_back(opened):
    folder = Path("my run").absolute()
    folder.mkdir()
    shutil.copy(stored("2-collection"), folder / "model.safetensors")
    each = {"chalk": {"psnr": 61.0}, "gold": {"psnr": 43.0}}
    (folder / "summary.json").write_text(json.dumps({"quality": {"psnr": 52.0, "each": each}}))
    page = opened(export(RunFolder.finished(folder), "web"), script=NO_FRAMES)
    assert page.title() == page.inner_text("h1") == "my run"
    assert "61.0 dB" in page.inner_text("#figures")
    page.select_option("[name=member]", "gold")
    page.press("[name=Lamp]", "End")
    assert "43.0 dB" in page.inner_text("#figures")

    page.goto("about:blank")
    page.go_back()
    wait_until_compiled(page)
    shown = page.evaluate(
        "[document.querySelector('[name=member]').selectedIndex, 6 * document.querySelector('[name=Lamp]').value]"
    )
    assert shown == page.evaluate("[renderer.uniforms.member[0], renderer.uniforms.lamp_irradiance[0]]")


def test_on_a_phone_the_picture_stays_beside_controls_that_can_be_touched(browser):
    with watched_page(browser, viewport={"width": 360, "height": 640}, has_touch=True, is_mobile=True) as page:
        page.add_init_script(NO_FRAMES)
        page.goto(exported("2-family", "web").as_uri())
        page.evaluate("byId('figures').scrollIntoView()")
        assert page.locator("#view").bounding_box() == {"x": 0, "y": 0, "width": 360, "height": 320}
        controls = page.locator("aside :is(input, select, button):visible").all()
        assert min(control.bounding_box()["height"] for control in controls) >= 44


def test_without_scripts_it_says_so(browser):
    with watched_page(browser, java_script_enabled=False) as page:
        page.goto(exported("2-horizon", "web").as_uri())
        assert page.inner_text("body").strip() == "This page needs JavaScript and WebGL2."


def test_the_network_is_called_from_one_place():
    """Direct3D's compiler inlines every call, and takes seconds for each."""
    page = exported("2-delta", "web").read_text()
    assert page.count("neural_eval_prepared(") == 3  # with its definitions, for the page's model and for an asset


def test_a_name_stays_text_and_missing_webgl_is_said(opened):
    model, name = read_model(stored("2-delta")), "</script><img src=x onerror=alert(1)> é /*SETTINGS*/ <!--"
    model.replace(material=model.material | {"name": name}).save("<b>.safetensors")
    path = export(RunFolder.finished("<b>.safetensors"), "web", Path("out").absolute())
    page = opened(path, script="HTMLCanvasElement.prototype.getContext = () => null")
    assert page.inner_text("#material") == name
    assert page.inner_text("h1") == page.title() == "<b>"
    assert "needs WebGL2" in page.inner_text("#notice")


# Playwright cannot drive a system's Firefox. So this holds the page in a frame, and posts what it shows.
REPORTER = """<!doctype html><iframe src="index.html" width="%d" height="32" style="border: 0"></iframe><script>
    const timer = setInterval(() => {
        const find = (id) => frames[0].document.getElementById(id);
        const notice = find("notice")?.textContent ?? "";
        if (!(find("progress")?.value >= 256 || notice.includes("cannot"))) return;
        fetch("report", { method: "POST", body: JSON.stringify([notice, find("view").toDataURL()]) });
        clearInterval(timer);
    }, 200);
</script>"""


@pytest.mark.full
def test_firefox_shows_what_chromium_does(opened):
    firefox = shutil.which("firefox") or shutil.which("firefox-esr")
    if not (firefox and shutil.which("xvfb-run")):
        pytest.skip("it needs Firefox and xvfb-run")
    path = exported("2-textured", "web")
    expected = picture(opened(path), passes=256)
    path.with_name("reporter.html").write_text(REPORTER % (PANEL_WIDTH + 32))
    reports = queue.Queue()

    class Handler(QuietHandler):
        def do_POST(self):
            reports.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    Path("profile").mkdir()
    Path("profile/user.js").write_text(FIREFOX_SETTINGS)
    with served(path.parent, Handler) as address:
        command = ["xvfb-run", "-a", firefox, "--no-remote", "--profile", "profile", f"{address}/reporter.html"]
        with subprocess.Popen(command, start_new_session=True) as process:
            try:
                notice, url = reports.get(timeout=240)
            finally:
                os.killpg(process.pid, signal.SIGTERM)
    assert notice == ""
    assert psnr(decoded(url), expected) > 38


# It draws in software, opens no page of its own, and stays off the network but for this machine.
FIREFOX_SETTINGS = """
user_pref("webgl.force-enabled", true);
user_pref("browser.aboutwelcome.enabled", false);
user_pref("termsofuse.bypassNotification", true);
user_pref("datareporting.policy.dataSubmissionEnabled", false);
user_pref("network.captive-portal-service.enabled", false);
user_pref("network.connectivity-service.enabled", false);
user_pref("network.proxy.type", 0);
user_pref("network.dns.disabled", true);
"""
