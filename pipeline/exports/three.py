"""ES modules for three.js: one model's material, and the plugin that draws the networks of a glTF asset.

Both are the same material, which prints its shader from a `Program`, for WebGLRenderer or for WebGPURenderer.
"""

import base64
import zlib
from collections.abc import Sequence

from pipeline.exports import browser
from pipeline.exports.ktx2 import ktx2_bytes
from pipeline.exports.ownership import WRITER
from pipeline.exports.printer import title
from pipeline.exports.program import Program
from pipeline.model.model_file import Model

PLUGIN_FILE = "neural-gltf.js"  # No export's name has a hyphen.
MATERIAL_SCRIPTS = (
    "network_parts/printer.js",
    *(f"three_parts/{name}.js" for name in ("lighting", "webgl", "wgsl", "nodes", "material")),
)

PROPERTIES = (
    "It is for WebGLRenderer and WebGPURenderer. The comment above the class NeuralMaterial lists its properties."
)
MODULE_USAGE = """\
  import {{ loadMaterial }} from "./{name}.js";
  mesh.material = await loadMaterial();"""
PLUGIN_USAGE = f"""\
  import {{ NeuralMaterials }} from "./{PLUGIN_FILE}";
  const loader = new GLTFLoader().register((parser) => new NeuralMaterials(parser));"""


def _module(header: Sequence[str], *scripts: str) -> str:
    comment = "\n".join(f"// {line}".rstrip() for line in header)
    sources = map(browser.part, (*MATERIAL_SCRIPTS, *scripts))
    return "\n".join([f'{comment}\n\nimport * as THREE from "three";\n', *sources])


def loader_plugin() -> bytes:
    """Return the plugin for GLTFLoader. It is the same for every asset."""
    about = "A plugin for three.js's GLTFLoader, which makes the networks of an asset its materials."
    header = [about, WRITER, "", *PLUGIN_USAGE.splitlines(), "", PROPERTIES]
    return _module(header, "network_parts/extension.js", "three_parts/plugin.js").encode()


def module_files(model: Model, name: str) -> dict[str, bytes]:
    """Return the module, and then its latents if it has any."""
    program = Program(model, uses=["raster"])
    settings = program.facts | {
        "name": str(model.material.get("name")),
        "program": program.document,
        "weights": base64.b64encode(program.weights).decode(),
    }
    header = [*title(model), "", *MODULE_USAGE.format(name=name).splitlines(), "", PROPERTIES]
    files = {}
    if texture := model.encoding.latents.texture:
        file = f"{name}_latents.ktx2"
        files[file] = ktx2_bytes(texture)
        settings["texture"] = {"file": file, "wrap": texture.grid.wrap, "checksum": zlib.adler32(files[file])}
        header.append(f"Keep {file} beside this file.")

    before, _, after = _module(header, "three_parts/module.js").rpartition("/*MODEL*/ null")
    return {f"{name}.js": f"{before}{browser.as_json(settings)}{after}".encode()} | files
