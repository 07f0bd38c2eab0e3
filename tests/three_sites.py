"""Pages with three.js in one Chromium, one for each of its renderers."""

import functools
import sys
from contextlib import ExitStack, contextmanager

import mitsuba as mi
import numpy as np
import pytest
from browsers import NODE_MODULES, WEBGPU_FLAGS, chromium, mesh_of, served, watched_page, write_sky
from helpers import ROOT
from stored_models import stored

import pipeline
from pipeline.exports.writing import export
from pipeline.run_folder import RunFolder

NEEDS_THREE = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="it runs the system's Chromium"),
    pytest.mark.skipif(not (NODE_MODULES / "three").exists(), reason="three.js is missing: install npm, and make test"),
]

RENDERERS = ["webgl", "webgpu", "fallback"]  # WebGLRenderer, WebGPURenderer, and that on WebGL
LAMP = {"type": "directional", "direction": [-1, -2, -3], "irradiance": 2.0}
LAMP_IN_THREE = "const lamp = new THREE.DirectionalLight('white', 2); lamp.position.set(1, 2, 3);"


class Site:
    """A served folder with three.js and a sky, and a page on three_stage.html with one of the RENDERERS."""

    def __init__(self, folder, address, page, renderer):
        self.folder = folder
        self.address = address
        self.page = page
        page.goto(f"{address}/stage.html?{renderer}")
        page.wait_for_function("window.stage")
        # Where it finds no adapter, WebGPURenderer falls back to WebGL of its own accord.
        assert page.evaluate("Boolean(stage.renderer.backend?.isWebGPUBackend)") == (renderer == "webgpu")

    @property
    def sky(self):
        """The sky as a Mitsuba emitter. three.js starts a map at another azimuth."""
        turn = mi.ScalarTransform4f().rotate([0, 1, 0], 90)
        return {"type": "envmap", "filename": str(self.folder / "sky.hdr"), "to_world": turn}

    def run(self, kind, script, argument=None):
        """Run a script that has `material`, `lamp` and `argument`, and return its result."""
        if not (self.folder / kind).exists():
            export(RunFolder.finished(stored(kind)), "three", self.folder / kind)
        start = f"const material = await stage.load('{self.address}/{kind}/neural.js'); {LAMP_IN_THREE}"
        return self.page.evaluate(f"async (argument) => {{ {start} {script} }}", argument)

    def mitsuba_mesh(self, geometry, kind, wrapped=lambda bsdf: bsdf, **properties):
        """Return one of three.js's geometries with the plugin on it."""
        lists = "[g.attributes.position, g.attributes.normal, g.attributes.uv, g.index].map(x => [...x.array])"
        positions, normals, uvs, faces = self.page.evaluate(f"() => {{ const g = {geometry}; return {lists}; }}")
        pipeline.register()
        bsdf = mi.load_dict({"type": "neural", "filename": str(stored(kind)), "shared": True, **properties})
        return mesh_of(positions, normals, np.reshape(uvs, (-1, 2)) * [1, -1] + [0, 1], faces, wrapped(bsdf))


@contextmanager
def three_js_sites(folder):
    """Yield a function that returns the site of a renderer. They all serve this folder."""
    mi.set_variant("llvm_ad_rgb")  # this runs before the fixture that sets it for each test
    (folder / "node_modules").symlink_to(NODE_MODULES)
    (folder / "stage.html").symlink_to(ROOT / "tests/three_stage.html")
    write_sky(folder / "sky.hdr")
    with chromium(*WEBGPU_FLAGS) as browser, served(folder) as address, ExitStack() as pages:
        yield functools.cache(lambda kind: Site(folder, address, pages.enter_context(watched_page(browser)), kind))
