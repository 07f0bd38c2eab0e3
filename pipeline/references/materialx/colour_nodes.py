"""Colours: their conversions, compositing, and the helpers that turn them into a BSDF's parameters."""

from collections.abc import Callable

import drjit as dr
import mitsuba as mi

from pipeline.references.lobes.lobe import is_constant
from pipeline.references.lobes.thin_film import transformed
from pipeline.references.materialx.graph import Point
from pipeline.references.materialx.math_nodes import Table, Value, joined

TINY = 1e-8
XYZ_TO_REC709 = ((3.2406, -1.5372, -0.4986), (-0.9689, 1.8758, 0.0415), (0.0557, -0.2040, 1.0570))


def _rgb(colour: Value) -> "mi.Color3f":
    return mi.Color3f(*list(colour)[:3])


def _alpha(colour: Value) -> Value:
    return joined(colour[3])


def _with_rgb(colour: Value, rgb: "mi.Color3f") -> Value:
    """Return other red, green and blue, with the colour's alpha if it has one."""
    return joined(rgb, *list(colour)[3:])


def _rgb_to_hsv(at: Point, x: Value) -> Value:
    red, green, blue = _rgb(x)
    value = dr.max(_rgb(x))
    chroma = value - dr.min(_rgb(x))
    saturation = dr.select(value > 0, chroma / value, 0)

    # The hue is measured from the strongest primary, in sixths of the circle.
    sixths = 4 + (red - green) / chroma
    sixths = dr.select(green >= value, 2 + (blue - red) / chroma, sixths)
    sixths = dr.select(red >= value, (green - blue) / chroma, sixths)
    hue = dr.select(saturation > 0, sixths / 6 - dr.floor(sixths / 6), 0)
    return _with_rgb(x, mi.Color3f(hue, saturation, value))


def _hsv_to_rgb(at: Point, x: Value) -> Value:
    hue, saturation, value = _rgb(x)
    turns = hue + mi.Color3f(1, 2 / 3, 1 / 3)
    pure = dr.clip(dr.abs(6 * (turns - dr.floor(turns)) - 3) - 1, 0, 1)
    return _with_rgb(x, value * dr.lerp(1, pure, dr.maximum(saturation, 0)))


def _blend(operation: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    """Return the node that puts `operation(fg, bg)` over the background, with the strength `mix`."""
    return lambda at, fg, bg, mix: bg + (operation(fg, bg) - bg) * mix


def _burn(at: Point, fg: Value, bg: Value, mix: Value) -> Value:
    return dr.select(dr.abs(fg) < TINY, 0, dr.lerp(bg, 1 - (1 - bg) / fg, mix))


def _dodge(at: Point, fg: Value, bg: Value, mix: Value) -> Value:
    return dr.select(dr.abs(1 - fg) < TINY, 0, dr.lerp(bg, bg / (1 - fg), mix))


def _disjoint_over(fg: Value, bg: Value) -> Value:
    coverage = fg[3] + bg[3]
    uncovered = dr.select(coverage > 1, (1 - fg[3]) / dr.maximum(bg[3], TINY), 1)
    return joined(_rgb(fg) + _rgb(bg) * uncovered, dr.minimum(coverage, 1))


def _matte(fg: Value, bg: Value) -> Value:
    return joined(dr.lerp(_rgb(bg), _rgb(fg), fg[3]), fg[3] + bg[3] * (1 - fg[3]))


def _blackbody(at: Point, temperature: Value) -> Value:
    """Return the colour of the Planckian locus, by the cubic splines of Kang et al. 2002."""
    kelvin = dr.clip(temperature[0], 800, 25000)

    def cubic(x: "mi.Float", a: float, b: float, c: float, d: float) -> "mi.Float":
        return ((a * x + b) * x + c) * x + d

    x = cubic(1000 / kelvin, -3.0258469, 2.1070379, 0.2226347, 0.240390)
    x = dr.select(kelvin < 4000, cubic(1000 / kelvin, -0.2661239, -0.2343580, 0.8776956, 0.179910), x)
    y = cubic(x, 3.0817580, -5.87338670, 3.75112997, -0.37001483)
    y = dr.select(kelvin < 4000, cubic(x, -0.9549476, -1.37418593, 2.09137015, -0.16748867), y)
    y = dr.select(kelvin < 2222, cubic(x, -1.1063814, -1.34811020, 2.18555832, -0.20219683), y)
    return joined(dr.maximum(transformed(XYZ_TO_REC709, mi.Color3f(x / y, 1, (1 - x - y) / y)), 0))


def _artistic_ior(at: Point, reflectivity: Value, edge_color: Value) -> Value:
    """Return a metal's index of refraction, from its colours head-on and at its edges (Gulbrandsen 2014)."""
    head_on = dr.clip(reflectivity, 0, 0.99)
    highest = (1 + dr.sqrt(head_on)) / (1 - dr.sqrt(head_on))
    lowest = (1 - head_on) / (1 + head_on)
    return dr.lerp(highest, lowest, edge_color)


def _artistic_extinction(at: Point, reflectivity: Value, edge_color: Value) -> Value:
    head_on = dr.clip(reflectivity, 0, 0.99)
    ior = _artistic_ior(at, reflectivity, edge_color)
    return dr.safe_sqrt((head_on * dr.square(ior + 1) - dr.square(ior - 1)) / (1 - head_on))


def _roughness_anisotropy(at: Point, roughness: Value, anisotropy: Value) -> Value:
    alpha = dr.clip(dr.square(roughness), TINY, 1)
    if is_constant(anisotropy[0], 0):
        return joined(alpha, alpha)
    aspect = dr.sqrt(1 - dr.clip(anisotropy, 0, 0.98))
    return joined(dr.minimum(alpha / aspect, 1), alpha * aspect)


def _roughness_dual(at: Point, roughness: Value) -> Value:
    second = dr.select(roughness[1] < 0, roughness[0], roughness[1])
    return dr.clip(dr.square(joined(roughness[0], second)), TINY, 1)


NODES: Table = {
    "luminance": lambda at, x, lumacoeffs: _with_rgb(x, mi.Color3f(dr.dot(_rgb(x), _rgb(lumacoeffs)))),
    "rgbtohsv": _rgb_to_hsv,
    "hsvtorgb": _hsv_to_rgb,
    "premult": lambda at, x: _with_rgb(x, _rgb(x) * x[3]),
    "unpremult": lambda at, x: _with_rgb(x, _rgb(x) / x[3]),
    "blackbody": _blackbody,
    # Compositing.
    "plus": _blend(lambda fg, bg: bg + fg),
    "minus": _blend(lambda fg, bg: bg - fg),
    "difference": _blend(lambda fg, bg: dr.abs(bg - fg)),
    "screen": _blend(lambda fg, bg: 1 - (1 - fg) * (1 - bg)),
    "burn": _burn,
    "dodge": _dodge,
    "over": _blend(lambda fg, bg: fg + bg * (1 - _alpha(fg))),
    "in": _blend(lambda fg, bg: fg * _alpha(bg)),
    "out": _blend(lambda fg, bg: fg * (1 - _alpha(bg))),
    "mask": _blend(lambda fg, bg: bg * _alpha(fg)),
    "matte": _blend(_matte),
    "disjointover": _blend(_disjoint_over),
    "inside": lambda at, x, mask: x * mask,
    "outside": lambda at, x, mask: x * (1 - mask),
    # The parameters of BSDFs.
    "artistic_ior.ior": _artistic_ior,
    "artistic_ior.extinction": _artistic_extinction,
    "roughness_anisotropy": _roughness_anisotropy,
    "roughness_dual": _roughness_dual,
    # Emission and volumes, of which it only matters whether they are zero.
    **dict.fromkeys(("uniform_edf", "conical_edf", "measured_edf"), lambda at, color, **shape: color),
    "generalized_schlick_edf": lambda at, base, **shape: base,
    "absorption_vdf": lambda at, absorption: absorption,
    "anisotropic_vdf": lambda at, absorption, scattering, anisotropy: absorption + scattering,
}
