"""An ES module whose `loadMaterial()` gives a material for three.js."""

import zlib

from pipeline.exports import browser
from pipeline.exports.functions import has_back
from pipeline.exports.ktx2 import ktx2_bytes
from pipeline.exports.printer import title
from pipeline.exports.shaders import Glsl
from pipeline.model.model_file import Model

USAGE = """\
//   import {{ loadMaterial }} from "./{name}.js";
//   mesh.material = await loadMaterial();
//
// It is for three.js's WebGLRenderer. The comment above the class NeuralMaterial lists the material's properties."""


def module_files(model: Model, name: str) -> dict[str, bytes]:
    """Return the module, and then its latents if it has any."""
    printer = Glsl(model, "neural")
    recorder = printer.recorder
    latents_file = f"{name}_latents.ktx2"
    latents = ktx2_bytes(printer.texture) if printer.texture else b""
    # A rasteriser refracts once, but its lights are all outside. The way out would undo the first change of radiance.
    functions = [recorder.eval(is_radiance=False), recorder.environment(is_radiance=False)]
    settings = browser.controls(model) | {
        "name": str(model.material.get("name")),
        "hasBack": has_back(model),
        "isCutOut": bool(model.delta and "null" in model.delta.kinds),
        "texture": printer.texture
        and {"file": latents_file, "wrap": printer.texture.grid.wrap, "checksum": zlib.adler32(latents)},
        "shader": browser.shader(printer, functions),
        "lighting": browser.part("three_parts", "lighting.glsl"),
    }
    header = [*(f"// {line}" for line in title(model)), "//", USAGE.format(name=name)]
    if printer.texture:
        header.append(f"// Keep {latents_file} beside this file.")
    module = browser.part("three_parts", "material.js").replace("/*MODEL*/ null", browser.as_json(settings))
    files = {f"{name}.js": "\n".join([*header, "", module]).encode()}
    if printer.texture:
        files[latents_file] = latents
    return files
