"""The files from which a native plugin is built: cpp/ as it is, and the source of each model."""

import zlib
from collections.abc import Iterable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import mitsuba as mi

from pipeline.exports.c import C
from pipeline.exports.functions import PREPARE, PREPARED, Function
from pipeline.exports.ownership import WRITER
from pipeline.exports.writing import read_exportable
from pipeline.model.parameters import Parameter
from pipeline.native.recording import NativeRecorder
from pipeline.native.toolchain import NANOBIND_VERSION
from pipeline.rendering import colour, footprint
from pipeline.rendering.flags import component_flags

MARK = f"// {WRITER}"
RESULT_TYPES = {1: "float", 3: "Colour", 10: "Sample"}  # of cpp/model.h, by their count of numbers


def _string(text: str) -> str:
    """Return a C++ literal of any text. Every byte that could mean something to a compiler is escaped."""
    characters = (
        chr(byte) if bytes([byte]).isalnum() or byte in b" _.-" else f"\\{byte:03o}"
        for byte in text.encode(errors="replace")
    )
    return f'"{"".join(characters)}"'


def _braced(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def _digest(content: bytes) -> str:
    return _braced([f"{len(content)}u", f"{zlib.crc32(content)}u"])


class _ModelPrinter(C):
    """Prints functions with the signatures of cpp/model.h. They are private to their file, so all share one prefix."""

    def argument(self, name: str, length: int, index: int) -> str:
        return name if length == 1 else f"{name}[{index}]"

    def wrap(self, function: Function, lines: list[str], results: list[str]) -> list[str]:
        declared = [f"float {x.name}" if x.length == 1 else f"const float *{x.name}" for x in function.arguments]
        if function.name == PREPARE:
            declared += ["const unsigned char *texels", f"float *__restrict {PREPARED}"]
            result = "void"
            ending = [f"{PREPARED}[{index}] = {text};" for index, text in enumerate(results)]
        else:
            if function.name == f"network_{PREPARED}":  # A relief looks for shadows.
                declared.append("const unsigned char *texels")
            result = RESULT_TYPES[len(results)]
            ending = [f"return {_braced(results)};"]
        return [f"static {result} {function.name}({', '.join(declared)})", *lines, *ending]

    def numbers(self, values: Iterable[float]) -> str:
        return _braced(map(self.number, values))

    def parameter(self, parameter: Parameter, index: int) -> tuple[list[str], str]:
        """Return the definitions of the arrays that a parameter needs, and its initializer."""
        fields = [f"Role::{parameter.role.name}", parameter.length, _string(parameter.property_name)]
        fields.append(self.numbers(parameter.default[:3]))
        for end in (parameter.range.low, parameter.range.high) if parameter.range else ((), ()):
            fields.append(_braced(map(float, end)))
        members = parameter.named_values
        if not members:
            return [], _braced([*fields, 0, "nullptr", "nullptr"])
        arrays = [
            f"static const char *const NAMES{index}[] = {_braced(map(_string, members))};",
            f"static const float CODES{index}[] = {self.numbers(x for code in members.values() for x in code)};",
        ]
        return arrays, _braced([*fields, len(members), f"NAMES{index}", f"CODES{index}"])


class _ModelSource(NamedTuple):
    text: str
    point_length: int
    prepared_length: int
    latents: dict[str, bytes]  # by the file's name in plugins/; empty if there is no texture


def _model_source(path: Path, symbol: str, latents_file: str) -> _ModelSource:
    """Return the source that defines the model of a file as the variable `symbol`."""
    model = read_exportable(path, "mitsuba")
    latents = model.encoding.latents
    recorder = NativeRecorder(model)
    printer = _ModelPrinter(model, "neural")
    parts = recorder.functions()
    functions = list(map(printer.function, [parts.prepare, *parts.functions]))

    # The arrays that the model's description points to. C++ has no empty array, so each has a spare entry.
    arrays = []
    parameters = []
    for index, parameter in enumerate(latents.parameters()):
        its_arrays, initializer = printer.parameter(parameter, index)
        arrays += its_arrays
        parameters.append(initializer)
    flags = component_flags(model, is_spatially_varying=False, needs_differentials=False)
    selections = (_braced(f"{x}{mask}_{PREPARED}" for x in ("scale", "pdf", "sample")) for mask in recorder.selections)
    arrays += [
        f"static const Parameter PARAMETERS[] = {_braced([*parameters, '{}'])};",
        f"static const uint32_t FLAGS[] = {_braced([*flags, 0])};",
        f"static const Selection SELECTIONS[] = {_braced(['{}', *selections])};",
    ]

    grid = latents.uv_grid
    texels = printer.texels()
    fields = {
        "name": _string(str(model.material.get("name"))),
        "file": _digest(path.read_bytes()),
        "parameter_count": len(parameters),
        "parameters": "PARAMETERS",
        "point_length": recorder.point.length,
        "component_count": len(flags),
        "component_flags": "FLAGS",
        "latents_file": _string(latents_file) if texels else "nullptr",
        "latents": _digest(texels),
        "texels_per_area": printer.number(grid.texels_per_area if grid else 0.0),
        "bump_uv_size": printer.number(latents.bump_uv_size or 0.0),
        "reads_tangents": str(latents.y_follows_v or recorder.model.encoding.y_against_v).lower(),
        "prepare": PREPARE,
        **{name: f"{name}_{PREPARED}" for name in ("network", "albedo", "null_transmission")},
        "selections": "SELECTIONS",
    }
    description = [f"extern const Model {symbol} = {{", *(f"    {x}, // {key}" for key, x in fields.items()), "};"]
    paragraphs = [
        f'{MARK}\n#include "model.h"',
        "\n".join([*printer.preamble(), *printer.epilogue()]),
        "namespace neural_export {",
        *functions,
        "\n".join([*arrays, *description]),
        "} // namespace neural_export\n",
    ]
    return _ModelSource(
        text="\n\n".join(paragraphs),
        point_length=recorder.point.length,
        prepared_length=len(parts.prepare.results),
        latents={latents_file: texels} if texels else {},
    )


def _models_header(models: dict[str, _ModelSource]) -> str:
    """Return the list of the models, with the constants that plugin.cpp shares with the Python plugin."""

    def floats(values: Iterable[float]) -> str:
        return _braced(f"{float(value)}f" for value in values)

    lines = [
        MARK,
        '#include "model.h"',
        "",
        "namespace neural_export {",
        *(f"extern const Model {symbol};" for symbol in models),
        f"constexpr const Model *MODELS[] = {_braced(f'&{symbol}' for symbol in models)};",
        f"constexpr size_t MAX_POINT_LENGTH = {max(model.point_length for model in models.values())};",
        f"constexpr size_t MAX_PREPARED_LENGTH = {max(model.prepared_length for model in models.values())};",
        "",
        f"constexpr float MIN_COSINE = {float(footprint.MIN_COSINE)}f; // of a footprint",
        f"constexpr float MAX_BUMP_STRETCH = {float(footprint.MAX_BUMP_STRETCH)}f;",
        f"constexpr float BAND_EDGES[2] = {floats(colour.EDGES)}; // in nanometres",
        f"constexpr float BAND_SOFTNESS = {float(colour.SOFTNESS)}f;",
        f"constexpr float TO_BANDS[3][3] = {_braced(map(floats, colour.TO_BANDS))};",
        "} // namespace neural_export",
    ]
    return "\n".join(lines) + "\n"


def _part(name: str) -> str:
    return (files(__package__) / "cpp" / name).read_text("utf-8")


def source_folder(name: str) -> str:
    return f"source/{name}"


def plugin_files(model_files: Sequence[Path], name: str) -> dict[str, bytes]:
    """Return the source, the latents and CMakeLists.txt of a plugin with these models, by their places in `out`."""
    models = {
        f"model_{index}": _model_source(path, f"model_{index}", f"{name}.{index}.latents")
        for index, path in enumerate(model_files)
    }
    texts = {"plugin.cpp": _part("plugin.cpp")} | {f"{symbol}.cpp": model.text for symbol, model in models.items()}
    texts["sources.txt"] = "".join(f"{file}\n" for file in texts)
    texts |= {"model.h": _part("model.h"), "models.h": _models_header(models)}

    cmake = _part("CMakeLists.txt")
    cmake = cmake.replace("@MITSUBA_VERSION@", mi.__version__).replace("@NANOBIND_VERSION@", NANOBIND_VERSION)
    return {
        "CMakeLists.txt": cmake.encode(),
        **{f"{source_folder(name)}/{file}": text.encode() for file, text in texts.items()},
        **{f"plugins/{file}": texels for model in models.values() for file, texels in model.latents.items()},
    }
