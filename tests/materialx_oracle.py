"""The truth for the `materialx` plugin: the GLSL that MaterialX itself generates, run by OpenGL under one light."""

import functools
import re

import MaterialX as mx
import numpy as np
import pytest
from MaterialX import PyMaterialXGenGlsl as glsl
from MaterialX import PyMaterialXGenShader as shaders
from PIL import Image

STEP = 1 / 1024  # in uv between two pixels, for the nodes that take derivatives
WHOLE_SCREEN = "#version 400\nvoid main() { gl_Position = vec4(gl_VertexID & 1, gl_VertexID >> 1, .25, .5) * 4. - 1.; }"
GEOMETRY = {"normal": "0, 0, 1", "tangent": "1, 0, 0", "bitangent": "0, 1, 0"}  # Anything else is a place.

# A query is two columns of two pixels. Its directions and its uv are a row of the texture `queries`.
MAIN = """
uniform sampler2D queries;
float asked(int column) {{ return texelFetch(queries, ivec2(column, int(gl_FragCoord.x) / 2), 0).r; }}
void main() {{
    towardsEye = vec3(asked(0), asked(1), asked(2));
    towardsLight = vec3(asked(3), asked(4), asked(5));
    vec3 place = vec3(vec2(asked(6), 1.0 - asked(7)) + {step} * vec2(ivec2(gl_FragCoord.xy) % 2), 0.0);
    {geometry}
    generatedMain();
}}"""


@functools.cache
def _library():
    library = mx.createDocument()
    mx.loadLibraries(mx.getDefaultDataLibraryFolders(), mx.getDefaultDataSearchPath(), library)
    return library


def _generate(path):
    document = mx.createDocument()
    mx.readFromXmlFile(document, str(path))
    document.setDataLibrary(_library())
    generator = glsl.GlslShaderGenerator.create()
    colour_spaces = shaders.DefaultColorManagementSystem.create("genglsl")
    colour_spaces.loadLibrary(_library())
    generator.setColorManagementSystem(colour_spaces)
    converters = mx.UnitConverterRegistry.create()
    for unit_type in _library().getUnitTypeDefs():
        converters.addUnitConverter(unit_type, mx.LinearUnitConverter.create(unit_type))
    units = shaders.UnitSystem.create("genglsl")
    units.loadLibrary(_library())
    units.setUnitConverterRegistry(converters)
    generator.setUnitSystem(units)

    context = shaders.GenContext(generator)
    context.registerSourceCodeSearchPath(mx.getDefaultDataSearchPath())
    options = context.getOptions()
    options.targetColorSpaceOverride = "lin_rec709"
    options.targetDistanceUnit = "meter"
    options.hwSpecularEnvironmentMethod = shaders.SPECULAR_ENVIRONMENT_NONE
    options.hwMaxActiveLightSources = 1
    options.fileTextureVerticalFlip = False
    return generator.generate("truth", shaders.findRenderableElements(document)[0], context)


def _under_one_light(source):
    """Make the generated shader give f·cos for the queries, and nothing else."""
    inputs = re.search(r"in VertexData\s*(\{.*?\}) vd;", source, re.DOTALL)
    geometry = []
    for kind, name in re.findall(r"(\w+) (\w+);", inputs[1]):
        known = GEOMETRY.get(re.match("[a-z]+", name)[0])
        geometry.append(f"vd.{name} = {kind}({f'vec3({known})' if known else 'place'});")

    lines = []
    for line in source.replace(inputs[0], f"struct {inputs[1]} vd; vec3 towardsEye, towardsLight;").splitlines():
        if ".color +=" in line and "lightShader" not in line:  # other light than the lamp's
            continue
        if "sampleLightSource(u_lightData" in line:
            line = "lightShader.direction = towardsLight; lightShader.intensity = vec3(1.0);"
        if line.startswith("uniform") and " = " in line:
            line = line.replace("uniform", "const")
        lines.append(line)
    replacements = {
        "void main()": "void generatedMain()",
        "normalize(u_viewPosition - vd.positionWorld)": "towardsEye",
        "= numActiveLightSources()": "= 1",
        "(u_refractionTwoSided)": "(false)",
        "mx_integrate_burley_diffusion(N, L, radius, mfp)": "max(dot(N, L), 0.0)",  # It needs a screen.
    }
    source = "\n".join(lines)
    for old, new in replacements.items():
        source = source.replace(old, new)
    return source + MAIN.format(step=STEP, geometry="".join(geometry))


def glsl_values(path, wi, wo, uv):
    """Return f·cos [N, 3] of a file's first material. uv is Mitsuba's, and images repeat."""
    moderngl = pytest.importorskip("moderngl")
    try:
        context = moderngl.create_context(standalone=True, backend="egl", require=400)
    except Exception as error:  # It raises no class of its own.
        pytest.skip(f"no OpenGL without a screen: {error}")
    shader = _generate(path)  # It owns its stages, and must outlive them.
    stage = shader.getStage("pixel")
    with context:
        program = context.program(WHOLE_SCREEN, _under_one_light(stage.getSourceCode()))
        textures = {"queries": np.hstack([wi, wo, uv])[..., None]}
        uniforms = stage.getUniformBlock(shaders.HW_PUBLIC_UNIFORMS)
        for port in (uniforms[index] for index in range(len(uniforms))):
            if port.getType().getName() == "filename" and port.getVariable() in list(program):
                pixels = Image.open(path.parent / port.getValueString()).convert("RGBA")
                textures[port.getVariable()] = np.array(pixels)[::-1] / 255
        for unit, (name, texels) in enumerate(textures.items()):
            height, width, channels = texels.shape
            context.texture((width, height), channels, texels.astype("f4").tobytes(), dtype="f4").use(unit)
            program[name] = unit

        target = context.framebuffer(context.renderbuffer((2 * len(wi), 2), dtype="f4"))
        target.use()
        context.vertex_array(program, []).render(vertices=3)
        return np.frombuffer(target.read(components=3, dtype="f4"), "f4").reshape(2, -1, 3)[0, ::2]
