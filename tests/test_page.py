import base64
import io
import shutil
import sys
from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
from helpers import interaction, thinned
from PIL import Image
from stored_models import KINDS, exported, stored

import pipeline
from pipeline.backends.host import on_host
from pipeline.model.model_file import read_model
from pipeline.run_folder import RunFolder
from pipeline.targets.writing import export

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="it runs the system's Chromium")]

FLAGS = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-background-networking", "--disable-quic"]
SIZE = 160


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium") or shutil.which("chromium-browser"), args=FLAGS
        )


@pytest.fixture
def opened(browser):
    """Afterwards, the page must have logged no error and asked for nothing."""
    page, trouble = browser.new_page(viewport={"width": 700, "height": 500}, has_touch=True), []
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))

    def open_page(path, script=""):
        page.add_init_script(script)
        page.goto(path.as_uri())
        page.add_style_tag(content=f"main {{ width: {SIZE}px; height: {SIZE}px }}")
        page.locator("#notice:not(:has-text('Compiling')), #notice[hidden]").wait_for(state="attached", timeout=120_000)
        return page

    yield open_page
    page.close()
    assert not trouble


def picture(page):
    page.wait_for_function(f"() => canvas.width == {SIZE}")
    url = page.evaluate(
        "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => done(canvas.toDataURL()))))"
    )
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB")) / 255


def unit(w):
    return w / np.linalg.norm(w, axis=-1, keepdims=True)


def sphere_in_python(kind, settings, eye, lamp):
    """view.glsl's first shape, from the plugin."""
    back, film = unit(eye), (2 * (np.arange(SIZE) + 0.5) / SIZE - 1) * 0.3
    right = unit(np.cross([0, 1, 0], back))
    d = unit(film[None, :, None] * right - film[:, None, None] * np.cross(back, right) - back).reshape(-1, 3)
    reach = (d @ eye) ** 2 - eye @ eye + 1
    light, d = np.tile(0.25 * (0.2 + 0.15 * d[:, 1:2]), 3), d[reach > 0]
    t = -d @ eye - np.sqrt(reach[reach > 0])
    n = eye + t[:, None] * d
    frame = np.stack([s := unit(np.cross([0, 1, 0], n)), np.cross(n, s), n], axis=1)
    uv = np.column_stack([np.arctan2(n[:, 0], n[:, 2]), -np.arcsin(n[:, 1])]) / np.pi + 0.5
    pipeline.register()
    bsdf = mi.load_dict({"type": "neural", "filename": str(stored(kind)), **settings})

    def on_sphere(function, mask):
        def run(wi, wo, uv, lengths):
            si, context = interaction(wi), mi.BSDFContext()
            si.uv, si.t, si.dp_du, context.type_mask = uv, lengths.x, mi.Vector3f(lengths.y, 0, 0), +mask
            return function(context, si, wo)

        lengths = np.column_stack([t, np.pi**2 * np.hypot(n[:, 0], n[:, 2])])
        return on_host(run, np.einsum("nij,nj->ni", frame, -d), frame @ lamp, uv, lengths)

    def gathered(mask, choice, square, lamp_radiance=0):
        def sample(context, si, _):
            bs, weight = bsdf.sample(context, si, choice, mi.Point2f(*square))
            return bs.wo, weight

        wo, weight = on_sphere(sample, mask)
        wo = np.einsum("nij,ni->nj", frame, wo)
        edge = np.clip((wo @ lamp - 0.985) / 0.005, 0, 1)
        return weight * (0.2 + 0.15 * wo[:, 1] + lamp_radiance * edge * edge * (3 - 2 * edge))[:, None]

    flags = mi.BSDFFlags
    shaded = 3 * on_sphere(bsdf.eval, flags.Smooth)
    shaded += (
        sum(gathered(flags.Smooth, (i + 0.5) / 4, [(0.3 + i * x) % 1 for x in (0.7549, 0.5698)]) for i in range(4)) / 4
    )
    light[reach > 0] = shaded + sum(
        gathered(x, 0.5, [0, 0], 12) for x in (flags.DeltaReflection, flags.DeltaTransmission, flags.Null)
    )
    return np.clip(light, 0, 1).reshape(SIZE, SIZE, 3) ** (1 / 2.2)


@pytest.mark.parametrize("kind", thinned(KINDS, "2-delta", "2-textured"))
def test_the_picture_is_pythons(kind, opened):
    page = opened(exported(kind, "web"))
    found, (eye, lamp) = picture(page), np.array(page.evaluate("[uniforms.eye, uniforms.lamp]"))
    settings = (
        {"member": "chalk"}
        if "member" in KINDS[kind][2]
        else {"pixel_angle": 0.6 / SIZE}
        if "level" in KINDS[kind][2]
        else {}
    )
    expected = sphere_in_python(kind, settings, eye, lamp)
    assert expected.std() > 0.03
    assert -10 * np.log10(np.mean((found - expected) ** 2)) > 40


def touch(page, *strokes):
    """Fingers move from the first points to the second."""
    session = page.context.new_cdp_session(page)
    for kind, points in (("touchStart", strokes[0]), ("touchMove", strokes[1]), ("touchEnd", [])):
        fingers = [{"x": x, "y": y, "id": index} for index, (x, y) in enumerate(points)]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})


@pytest.mark.parametrize("kind", thinned(["2-family", "2-collection", "2-textured"], "2-family"))
def test_each_control_changes_the_picture(kind, opened):
    page = opened(exported(kind, "web"))
    actions = {
        "drag": lambda: page.drag_and_drop(
            "#view", "#view", source_position={"x": 140, "y": 140}, target_position={"x": 130, "y": 120}
        ),
        "drag the light": lambda: page.drag_and_drop("#lamp", "#view", target_position={"x": 100, "y": 60}),
        "wheel": lambda: (page.mouse.move(20, 140), page.mouse.wheel(0, -100), page.wait_for_timeout(200)),
        "swipe": lambda: touch(page, [(20, 140)], [(30, 150)]),
        "pinch": lambda: touch(page, [(20, 140), (120, 140)], [(30, 140), (110, 140)]),
        "arrow": lambda: page.press("#view", "ArrowUp"),
        "minus": lambda: page.press("#view", "-"),
        "light's arrow": lambda: page.press("#lamp", "ArrowLeft"),
        **{
            f"slider {i}": lambda x=x: x.press("PageDown" if x.input_value() != "0" else "End")
            for i, x in enumerate(page.locator("input").all())
        },
        **{f"list {i}": lambda x=x: x.select_option(index=1) for i, x in enumerate(page.locator("select").all())},
        "ring": lambda: page.select_option("[name=shape]", "Ring"),
    }
    assert len(actions) == {"2-family": 15, "2-collection": 12, "2-textured": 12}[kind]
    for name, action in actions.items():
        before = picture(page)
        action()
        assert np.abs(picture(page) - before).max() > 0.01, name


def test_a_name_stays_text_and_missing_webgl_is_said(opened):
    model, name = read_model(stored("2-delta")), "</script><img src=x onerror=alert(1)> é /*SETTINGS*/ <!--"
    model.replace(material=model.material | {"name": name}).save("named.safetensors")
    path = export(RunFolder.finished("named.safetensors"), "web", Path("out").absolute())
    page = opened(path, "HTMLCanvasElement.prototype.getContext = () => null")
    assert page.inner_text("h1") == page.title() == name
    assert "needs WebGL2" in page.inner_text("#notice")
