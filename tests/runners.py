"""Running an exported model in its own language, in software. Each runner maps rows of arguments to results."""

import ctypes
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from pipeline.exports.functions import Recorder

os.environ["GALLIVM_PERF"] = "no_aos_sampling"  # or Mesa filters RGBA8 with 8 bits
ROW = 24  # floats: wi, wo, choice, square and the point
RESULTS = 20  # floats: eval, pdf, the sample's fields, and in a shader ENVIRONMENT
# Of the environment lobes: the sum of their weights, and the last one's axis and roughness.
ENVIRONMENT = ("albedo.x", "albedo.y", "albedo.z", "last.wo.x", "last.wo.y", "last.wo.z", "last.roughness")
SAMPLE = "s.wo{0} s.wo{1} s.wo{2} s.weight{0} s.weight{1} s.weight{2} s.pdf s.eta s.is_delta"


def point_arguments(model, element, vector, whole):
    """The texts of the arguments that follow the directions."""
    texts, first = [], 9
    for _, length, _ in Recorder(model, True).point:
        parts = [element(first + index) for index in range(max(length, 1))]
        texts.append(f"{whole}({parts[0]})" if length == 0 else parts[0] if length == 1 else vector(parts, first))
        first += len(parts)
    return "".join(f", {text}" for text in texts)


def levels(folder, index):
    count = len(list(folder.glob(f"neural_latents{index}_level*.png")))
    return [Image.open(folder / f"neural_latents{index}_level{level}.png") for level in range(count)]


def texture_count(folder):
    return len(list(folder.glob("neural_latents*_level0.png")))


def shader_body(model, folder, element, vec, whole, sampler=""):
    def vector(parts, _=None):
        return f"{vec(len(parts))}({', '.join(parts)})"

    more = point_arguments(model, element, vector, whole) + "".join(f", image{i}" for i in range(texture_count(folder)))
    more += sampler if texture_count(folder) else ""
    wi, wo, square = (vector([element(i) for i in indices]) for indices in ((0, 1, 2), (3, 4, 5), (7, 8)))
    calls = (
        f"neural_eval({wi}, {wo}{more})",
        f"neural_pdf({wi}, {wo}{more})",
        f"neural_sample({wi}, {element(6)}, {square}{more})",
        f"neural_environment({wi}{more})",
    )
    return *calls, ["v.x", "v.y", "v.z", "p", *SAMPLE.format(".x", ".y", ".z").split(), *ENVIRONMENT]


def lobe_lines(environment, vec3):
    """Return the GLSL or HLSL that defines the variables of ENVIRONMENT."""
    return f"""neural_Environment e = {environment}; neural_Lobe last = e.lobes[neural_LOBES - 1];
    {vec3} albedo = {vec3}(0, 0, 0); for (int k = 0; k < neural_LOBES; k++) albedo += e.lobes[k].weight;"""


def _c_library(path, body, flags):
    """Compile `void run(x, y, count, texels)` with this body, as strict C99. It must be strict C++ too."""
    Path("main.c").write_text(f"""#include "{path}"
#include "{path}"
void run(const float *x, float *y, int count, const unsigned char *texels) {{
    (void)texels;
    {body}
}}
""")
    strict = ["-Wall", "-Wextra", "-Werror", "-pedantic", *flags, "main.c"]
    library = Path(tempfile.mkdtemp(dir=".")).absolute() / "main.so"  # a path is loaded only once
    subprocess.run(["c++", "-x", "c++", "-fsyntax-only", *strict], check=True)
    subprocess.run(["cc", "-std=c99", "-shared", "-fPIC", "-o", library, *strict, "-lm"], check=True)
    return ctypes.CDLL(str(library))


def run_c(model, path, rows, form="plain", flags=("-O1",)):
    """`form` chooses the functions: `plain`, `prepared` or `many`."""
    texels = path.with_name("neural_latents.bin")
    more = point_arguments(model, lambda i: f"x[{i}]", lambda _, first: f"x + {first}", "(int)")
    more += ", texels" * texels.exists()
    before = ""
    if form == "plain":
        calls = f"""float v[3], p = neural_pdf(x, x + 3{more});
        neural_Sample s = neural_sample(x, x[6], x + 7{more});
        neural_eval(x, x + 3{more}, v);"""
    elif form == "prepared":
        textures = ", texels" * (model.encoding.latents.has_parallax or bool(model.graph.tables))
        calls = f"""const neural_Prepared hit = neural_prepare(x{more});
        float v[3], p = neural_pdf_prepared(&hit, x + 3{textures});
        neural_Sample s = neural_sample_prepared(&hit, x[6], x + 7{textures});
        neural_eval_prepared(&hit, x + 3{textures}, v);"""
    else:
        before = _c_calls_for_many(model, len(rows), ", texels" * texels.exists())
        calls = "const float *v = values + 3 * i, p = pdfs[i]; neural_Sample s = samples[i];"
    results = ["v[0]", "v[1]", "v[2]", "p", *SAMPLE.format("[0]", "[1]", "[2]").split()]
    stores = " ".join(f"y[{i}] = {text};" for i, text in enumerate(results))
    body = f"{before} for (int i = 0; i < count; ++i, x += {ROW}, y += {RESULTS}) {{ {calls} {stores} }}"

    out = np.zeros((len(rows), RESULTS), np.float32)
    library = _c_library(path, body, flags)
    library.run(rows.ctypes, out.ctypes, len(rows), texels.read_bytes() if texels.exists() else None)
    return out


def _c_calls_for_many(model, count, texels):
    """Copy each argument's columns to an array of its own, and fill `values`, `pdfs` and `samples`."""
    point = Recorder(model, True).point
    lines = [f"float values[3 * {count}], pdfs[{count}]; neural_Sample samples[{count}];"]
    first = 0
    for name, length, *_ in [("wi", 3), ("wo", 3), ("choice", 1), ("square", 2), *point]:
        kind = "float" if length else "int"
        length = max(length, 1)
        column = f"({kind})x[i / {length} * {ROW} + {first} + i % {length}]"
        lines.append(
            f"{kind} {name}[{count * length}]; for (int i = 0; i < {count * length}; ++i) {name}[i] = {column};"
        )
        first += length
    more = "".join(f", {argument.name}" for argument in point) + texels
    lines.append(f"neural_eval_many({count}, wi, wo{more}, values);")
    lines.append(f"neural_pdf_many({count}, wi, wo{more}, pdfs);")
    lines.append(f"neural_sample_many({count}, wi, choice, square{more}, samples);")
    return "\n".join(lines)


def run_glsl(model, path, rows, version="330", before=""):
    import moderngl
    import triton  # noqa: F401  (a later test's import would crash, once Mesa has loaded another LLVM)

    value, pdf, sample, environment, results = shader_body(
        model, path.parent, lambda i: f"at({i})", lambda n: f"vec{n}", "int"
    )
    images = "".join(f"uniform highp sampler2D image{i};\n" for i in range(texture_count(path.parent)))
    fragment = f"""#version {version}
{before}{path.read_text()}
{images}uniform highp sampler2D rows;
out vec4 pixel;
float at(int i) {{ return texelFetch(rows, ivec2(i, int(gl_FragCoord.y)), 0).x; }}
void main() {{
    vec3 v = {value}; float p = {pdf}; neural_Sample s = {sample};
    {lobe_lines(environment, "vec3")}
    pixel = vec4(float[{RESULTS}]({", ".join(results)})[int(gl_FragCoord.x)]);
}}"""
    corner = "vec4(gl_VertexID & 1, gl_VertexID >> 1, 0.25, 0.5) * 4.0 - 1.0"
    vertex = f"#version {version}\nvoid main() {{ gl_Position = {corner}; }}"
    with moderngl.create_context(standalone=True, backend="egl") as context:
        program = context.program(vertex, fragment)
        context.texture(rows.shape[::-1], 1, rows.tobytes(), dtype="f4").use(0)
        for index in range(texture_count(path.parent)):
            pyramid = levels(path.parent, index)
            texture = context.texture(pyramid[0].size, 4, pyramid[0].tobytes())
            texture.build_mipmaps()
            for level, image in enumerate(pyramid):
                texture.write(image.tobytes(), level=level)
            texture.use(index + 1)
            program[f"image{index}"] = index + 1
        target = context.framebuffer(context.texture((RESULTS, len(rows)), 1, dtype="f4"))
        target.use()
        context.vertex_array(program, []).render(vertices=3)
        return np.frombuffer(target.read(components=1, dtype="f4"), np.float32).reshape(len(rows), RESULTS)


def dispatch(code, folder, rows):
    import triton  # noqa: F401  (as in run_glsl)
    import wgpu

    device = wgpu.gpu.request_adapter_sync(force_fallback_adapter=True).request_device_sync()
    usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC
    buffers = [device.create_buffer_with_data(data=x, usage=usage) for x in (rows, np.zeros((len(rows), RESULTS), "f"))]
    resources = [{"buffer": buffer} for buffer in buffers]
    for index in range(texture_count(folder)):
        pyramid = levels(folder, index)
        texture = device.create_texture(
            size=(*pyramid[0].size, 1),
            format="rgba8unorm",
            mip_level_count=len(pyramid),
            usage="TEXTURE_BINDING|COPY_DST",
        )
        for level, image in enumerate(pyramid):
            place, layout = {"texture": texture, "mip_level": level}, {"bytes_per_row": 4 * image.width}
            device.queue.write_texture(place, image.tobytes(), layout, (*image.size, 1))
        resources.append(texture.create_view())
    if texture_count(folder):
        filters = dict.fromkeys(("mag_filter", "min_filter", "mipmap_filter"), "linear")
        resources.append(device.create_sampler(address_mode_u="repeat", address_mode_v="repeat", **filters))
    pipeline = device.create_compute_pipeline(
        layout="auto", compute={"module": device.create_shader_module(code=code), "entry_point": "main"}
    )
    entries = [{"binding": index, "resource": resource} for index, resource in enumerate(resources)]
    encoder = device.create_command_encoder()
    compute = encoder.begin_compute_pass()
    compute.set_pipeline(pipeline)
    compute.set_bind_group(0, device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries))
    compute.dispatch_workgroups(len(rows))
    compute.end()
    device.queue.submit([encoder.finish()])
    return np.frombuffer(device.queue.read_buffer(buffers[1]), np.float32).reshape(len(rows), RESULTS)


def run_wgsl(model, path, rows):
    count = texture_count(path.parent)
    value, pdf, sample, environment, results = shader_body(
        model, path.parent, lambda i: f"x[id.x * {ROW} + {i}]", lambda n: f"vec{n}f", "i32", ", linear"
    )
    declared = ["<storage, read_write> x: array<f32>", "<storage, read_write> y: array<f32>"]
    declared += [f" image{i}: texture_2d<f32>" for i in range(count)] + [" linear: sampler"] * bool(count)
    code = path.read_text() + "".join(f"@group(0) @binding({i}) var{text};\n" for i, text in enumerate(declared))
    code += f"""@compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) {{
        let v = {value}; let p = {pdf}; let s = {sample};
        var e: neural_Environment = {environment}; let last = e.lobes[neural_LOBES - 1];
        var albedo = vec3f(); for (var k: i32 = 0; k < neural_LOBES; k++) {{ albedo += e.lobes[k].weight; }}
        {" ".join(f"y[id.x * {RESULTS} + {i}] = {text};" for i, text in enumerate(results))} }}"""
    return dispatch(code, path.parent, rows)


def run_hlsl(model, path, rows):
    count = texture_count(path.parent)
    value, pdf, sample, environment, results = shader_body(
        model, path.parent, lambda i: f"x[id.x * {ROW} + {i}]", lambda n: f"float{n}", "int", ", smooth"
    )
    declared = ["RWStructuredBuffer<float> x", "RWStructuredBuffer<float> y"]
    declared += [f"Texture2D<float4> image{i}" for i in range(count)] + ["SamplerState smooth"] * bool(count)
    code = path.read_text() + "".join(f"[[vk::binding({i})]] {text};\n" for i, text in enumerate(declared))
    Path("main.hlsl").write_text(f"""{code}[numthreads(1, 1, 1)] void main(uint3 id : SV_DispatchThreadID) {{
        float3 v = {value}; float p = {pdf}; neural_Sample s = {sample};
        {lobe_lines(environment, "float3")}
        {" ".join(f"y[id.x * {RESULTS} + {i}] = {text};" for i, text in enumerate(results))} }}""")
    subprocess.run(
        ["glslangValidator", "-D", "-V", "-S", "comp", "-e", "main", "main.hlsl", "-o", "main.spv"], check=True
    )
    return dispatch(Path("main.spv").read_bytes(), path.parent, rows)


def run_onnx(model, path, rows):
    import onnx
    import onnxruntime

    onnx.checker.check_model(path, full_check=True)
    inputs, first = {"wi": rows[:, :3], "wo": rows[:, 3:6]}, 9
    for name, length, _ in Recorder(model, False).point:
        inputs[name] = (
            rows[:, first : first + length] if length > 1 else rows[:, first].astype("f" if length else np.int64)
        )
        first += max(length, 1)
    return onnxruntime.InferenceSession(path).run(["value"], inputs)[0]


RUNNERS = {"c": run_c, "glsl": run_glsl, "hlsl": run_hlsl, "wgsl": run_wgsl, "onnx": run_onnx}
