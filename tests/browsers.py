"""Running pages in Chromium without a GPU, and the Mitsuba renders that they are held to."""

import base64
import functools
import http.server
import io
import shutil
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import mitsuba as mi
import numpy as np
from helpers import write_bitmap
from PIL import Image

import pipeline

FLAGS = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-background-networking", "--disable-quic"]
# With these, SwiftShader's Vulkan is a WebGPU adapter. Without the last three, its canvases stay empty.
WEBGPU_FLAGS = [
    "--enable-unsafe-webgpu",
    "--enable-features=Vulkan",
    "--use-vulkan=swiftshader",
    "--use-webgpu-adapter=swiftshader",
]
NODE_MODULES = Path(sys.prefix, "node_modules")  # where `make test` puts three.js
PATIENCE = 300_000  # milliseconds


@contextmanager
def chromium(*more_flags):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        program = shutil.which("chromium") or shutil.which("chromium-browser")
        yield playwright.chromium.launch(executable_path=program, args=[*FLAGS, *more_flags])


@contextmanager
def watched_page(browser, **options):
    """Afterwards, the page must have logged no error."""
    page = browser.new_page(**options)
    page.set_default_timeout(PATIENCE)
    trouble = []
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", trouble.append)
    yield page
    page.close()
    assert not trouble


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def served(folder, handler=QuietHandler):
    """Serve a folder on this machine, and yield its address."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def decoded(data_url):
    """Return the picture of `canvas.toDataURL()`, from 0 to 1."""
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2]))).convert("RGB")) / 255


def psnr(found, expected):
    return -10 * np.log10(np.mean((found - expected) ** 2) + 1e-12)


def write_sky(path):
    """Write a Radiance file with a blue sky, a brown ground, a warm window and a cool one. It has no symmetry."""
    polar, azimuth = np.meshgrid(np.linspace(0, np.pi, 128), np.linspace(0, 2 * np.pi, 256), indexing="ij")
    height = 1 / (1 + np.exp(-12 * np.cos(polar)[..., None]))
    sky = height * [0.3, 0.4, 0.6] + (1 - height) * [0.2, 0.14, 0.08]
    for its_polar, its_azimuth, colour in ((0.9, 3.8, [6, 4.5, 3]), (1.3, 5.6, [1, 2.5, 3])):
        distance = np.hypot(polar - its_polar, (azimuth - its_azimuth) * np.sin(its_polar))
        sky += np.exp(-((distance[..., None] / 0.3) ** 4)) * colour
    write_bitmap(path, sky.astype(np.float32))
    return Path(path)


def mesh_of(positions, normals, uvs, faces, bsdf):
    """Return a Mitsuba mesh. Its v points down."""
    properties = mi.Properties()
    properties["bsdf"] = bsdf
    counts = (np.size(positions) // 3, np.size(faces) // 3)
    mesh = mi.Mesh("mesh", *counts, props=properties, has_vertex_normals=True, has_vertex_texcoords=True)
    parameters = mi.traverse(mesh)
    parameters["vertex_positions"] = np.ravel(positions).astype(np.float32)
    parameters["faces"] = np.ravel(faces).astype(np.uint32)
    parameters["vertex_texcoords"] = np.ravel(uvs).astype(np.float32)
    parameters.update()
    parameters["vertex_normals"] = np.ravel(normals).astype(np.float32)  # which the first update has replaced
    parameters.update()
    return mesh


def in_mitsuba(objects, eye, fov, size, spp, max_depth=-1, at_centres=False):
    """Return a path-traced picture of the origin, as a browser shows it: in sRGB, from 0 to 1.

    With `at_centres`, each sample lies in the middle of its stratum, which for one sample is the pixel.
    """
    sensor = {
        "type": "perspective",
        "fov": fov,
        "to_world": mi.ScalarTransform4f().look_at(eye, [0, 0, 0], [0, 1, 0]),
        "film": {"type": "hdrfilm", "width": size, "height": size, "rfilter": {"type": "box"}},
        "sampler": {"type": "multijitter", "sample_count": spp, "jitter": not at_centres},
    }
    scene = {"type": "scene", "integrator": {"type": "path", "max_depth": max_depth}, "sensor": sensor, **objects}
    return in_srgb(np.array(mi.render(mi.load_dict(scene))))


def in_srgb(linear):
    linear = np.clip(linear, 0, 1)
    return np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def sheet_in_pytorch(path, size, eye, to_lamp, along_u=1, along_v=-1, frame=(1, 1, 1), **where):
    """Return the linear picture of the square from -1 to 1 in x and y, under a lamp whose irradiance is 1.

    The square just fills the view from `eye`, on the z axis. u runs along x or against it, and v along y or against it.
    `frame` has the sign of the shading frame's axes along the world's.
    """
    centres = (2 * np.arange(size) + 1) / size - 1
    x, y = (axis.ravel() for axis in np.meshgrid(centres * np.sign(eye[2]), -centres))
    wi = eye - np.column_stack([x, y, 0 * x])
    wo = np.broadcast_to(to_lamp, wi.shape)
    wi, wo = (np.float32(w * frame / np.linalg.norm(w, axis=1, keepdims=True)) for w in (wi, wo))
    if "level" in where:
        where["uv"] = np.float32(np.column_stack([1 + along_u * x, 1 + along_v * y]) / 2)
    return pipeline.load(path)(wi, wo, **where).detach().numpy().reshape(size, size, 3)
