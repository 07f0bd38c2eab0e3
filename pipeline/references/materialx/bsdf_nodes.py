"""The BSDF nodes, and the surfaces that hold them. Each evaluates to a `Closure`."""

from collections.abc import Sequence

import drjit as dr
import mitsuba as mi

from pipeline.errors import PipelineError
from pipeline.frameworks.traced import channel_mean
from pipeline.references.lobes import lobe
from pipeline.references.lobes.microfacets import Microfacets, OfCosine, frame_about
from pipeline.references.materialx import closures, wide_lobes
from pipeline.references.materialx.closures import Closure, Part, Reflection, Transmission, or_nothing, summed
from pipeline.references.materialx.fresnel import Physical, Schlick, ior_of, with_film
from pipeline.references.materialx.graph import Point
from pipeline.references.materialx.math_nodes import Table, Value, whole_number

SCATTER_MODES = ("R", "T", "RT")

# MaterialX's fit of GGX's albedo, F0·A + F90·B. A and B are each a ratio of two polynomials, whose coefficients
# are here by the power of the cosine, and then by that of alpha.
_A_NUMERATOR = ((0.1003, 9.748, -8.245), (-0.6303, -2.038, 19.99), (29.34, -26.44, -5.448))
_A_DENOMINATOR = ((1.0, 8.263, -7.507), (-1.765, 11.53, 15.86), (28.96, -36.11, 33.37))
_B_NUMERATOR = ((0.9345, 2.229, -0.7684), (-2.323, -3.748, 0.2913), (1.424, 1.436, 0.6286))
_B_DENOMINATOR = ((1.0, 15.94, 41.26), (0.2281, -55.83, 300.2), (13.08, 54.9, -285.1))


def _colour(value: Value) -> "mi.Color3f":
    return mi.Color3f(*value)


def _facing(at: Point, normal: Value, tangent: Sequence["mi.Float | float"] = (1, 0, 0)) -> "mi.Frame3f":
    """Return the shading frame, with its normal reversed if it faces away from wi."""
    unit = dr.normalize(mi.Vector3f(*normal))
    return frame_about(dr.mulsign(unit, dr.dot(unit, at.hit.wi)), mi.Vector3f(*tangent))


def _opaque(wide: lobe.MaterialLobe, weight: Value) -> Closure:
    return Closure({wide: _colour(weight)}, throughput=mi.Color3f(0))


def _oren_nayar(
    at: Point, weight: Value, color: Value, roughness: Value, normal: Value, energy_compensation: Value
) -> Closure:
    frame = _facing(at, normal)
    is_compensated = whole_number(energy_compensation, "energy_compensation", 1)
    model = wide_lobes.compensated_oren_nayar if is_compensated else wide_lobes.oren_nayar
    value = model(frame.to_local(at.hit.wi), _colour(color), roughness[0])
    return _opaque(lobe.diffuse(frame, value, _colour(color)), weight)


def _burley(at: Point, weight: Value, color: Value, roughness: Value, normal: Value) -> Closure:
    frame = _facing(at, normal)
    value = wide_lobes.burley(frame.to_local(at.hit.wi), _colour(color), roughness[0])
    return _opaque(lobe.diffuse(frame, value, _colour(color)), weight)


def _subsurface(at: Point, weight: Value, color: Value, normal: Value) -> Closure:
    return _opaque(lobe.diffuse(_facing(at, normal), wide_lobes.lambert(_colour(color)), _colour(color)), weight)


def _translucent(at: Point, weight: Value, color: Value, normal: Value) -> Closure:
    behind = frame_about(-dr.mulsign(dr.normalize(mi.Vector3f(*normal)), at.hit.wi.z), mi.Vector3f(1, 0, 0))
    return _opaque(lobe.diffuse(behind, wide_lobes.lambert(_colour(color)), _colour(color), transmits=True), weight)


def _sheen(at: Point, weight: Value, color: Value, roughness: Value, normal: Value, mode: str) -> Closure:
    frame = _facing(at, normal)
    model = wide_lobes.zeltner_sheen if mode == "zeltner" else wide_lobes.conty_kulla_sheen
    value, albedo = model(frame.to_local(at.hit.wi), roughness[0])
    part = lobe.sheen(frame, value, albedo)
    return Closure({part: _colour(color * weight)}, throughput=mi.Color3f(1 - albedo * weight[0]))


def ggx_albedos(alpha: "mi.Float", cosine: "mi.Float") -> tuple["mi.Float", "mi.Float"]:
    """Return what GGX reflects under Schlick's curve, for each unit of its colour head-on and of that at 90°."""

    def polynomial(coefficients: Sequence[Sequence[float]]) -> "mi.Float":
        constant, linear, square = (a + alpha * (b + alpha * c) for a, b, c in coefficients)
        return constant + cosine * (linear + cosine * square)

    head_on = dr.clip(polynomial(_A_NUMERATOR) / polynomial(_A_DENOMINATOR), 0, 1)
    return head_on, dr.clip(polynomial(_B_NUMERATOR) / polynomial(_B_DENOMINATOR), 0, 1)


class _Specular:
    """What the three microfacet nodes share: a GGX surface, with Turquin's (2019) compensation for lost energy."""

    def __init__(
        self,
        at: Point,
        base: Physical | Schlick,
        weight: Value,
        roughness: Value,
        retroreflective: Value,
        thinfilm_thickness: Value,
        thinfilm_ior: Value,
        normal: Value,
        tangent: Value,
        distribution: str,
    ) -> None:
        self.weight = _colour(weight)
        self.fresnel: OfCosine = with_film(base, thinfilm_thickness[0], thinfilm_ior[0])
        alpha_x, alpha_y = dr.clip(roughness, 1e-8, 1)
        self.alpha = dr.sqrt(alpha_x * alpha_y)

        frame = _facing(at, normal, tangent)
        self.facets = Microfacets(frame, at.hit.wi, alpha_x, alpha_y, at.hit.narrowest)
        self.reflecting_facets = self.facets
        if whole_number(retroreflective, "retroreflective", 1):
            mirrored = mi.reflect(at.hit.wi, mi.Normal3f(frame.n))
            self.reflecting_facets = Microfacets(frame, mirrored, alpha_x, alpha_y, at.hit.narrowest)

        self.albedo_0, self.albedo_90 = ggx_albedos(self.alpha, self.facets.cos_i)

    def _compensation(self, reflectance: "mi.Color3f") -> "mi.Color3f":
        return 1 + reflectance * (dr.rcp(self.albedo_0 + self.albedo_90) - 1)

    def _masking(self, wi: "mi.Vector3f", wo: "mi.Vector3f") -> "mi.Float":
        """Return Smith's height-correlated term, for the isotropic surface with the mean of the two alphas."""
        cos_i = self.facets.cos_i
        length_i, length_o = (dr.sqrt(dr.lerp(z * z, 1, self.alpha * self.alpha)) for z in (cos_i, wo.z))
        return 2 * cos_i * wo.z / (length_o * cos_i + length_i * wo.z)

    def reflection(self, tint: "mi.Color3f", is_opaque: bool = False, ior: "mi.Float | None" = None) -> Reflection:
        return Reflection(self.reflecting_facets, self.fresnel, self._compensation, self._masking, tint, is_opaque, ior)

    def albedo(self, colour_0: "mi.Color3f", colour_90: "mi.Color3f") -> "mi.Color3f":
        """Return the fraction of the light that it reflects.

        The GLSL compensates this by the reflectance at each light's half vector. A throughput must not depend on wo,
        so the mirror direction stands for them all, as it does in the GLSL for an environment.
        """
        single = colour_0 * self.albedo_0 + colour_90 * self.albedo_90
        return single * self._compensation(self.fresnel(self.facets.cos_i))

    def closure(self, mode: str, tint: "mi.Color3f", ior: "mi.Float", albedo: "mi.Color3f") -> Closure:
        if mode not in SCATTER_MODES:
            raise PipelineError(f"the scatter mode {mode!r} is not known. Use one of: {', '.join(SCATTER_MODES)}.")
        parts: list[Part] = []
        if "R" in mode:
            parts.append(self.reflection(tint, ior=ior if "T" in mode else None))
        if "T" in mode:
            parts.append(Transmission(self.facets, self.fresnel, tint, ior, is_paired="R" in mode))
        throughput = 1 - albedo * self.weight if "R" in mode else mi.Color3f(1)
        return Closure(dict.fromkeys(parts, self.weight), throughput)


def _dielectric(at: Point, tint: Value, ior: Value, scatter_mode: str, **shared: Value) -> Closure:
    index = dr.maximum(ior[0], 1e-3)
    specular = _Specular(at, Physical(mi.Color3f(index)), **shared)
    albedo = specular.albedo(mi.Color3f(dr.square((index - 1) / (index + 1))), mi.Color3f(1))
    return specular.closure(scatter_mode, dr.maximum(_colour(tint), 0), index, albedo)


def _conductor(at: Point, ior: Value, extinction: Value, **shared: Value) -> Closure:
    specular = _Specular(at, Physical(_colour(ior), _colour(extinction)), **shared)
    return Closure({specular.reflection(mi.Color3f(1), is_opaque=True): specular.weight}, throughput=mi.Color3f(0))


def _schlick(
    at: Point, color0: Value, color82: Value, color90: Value, exponent: Value, scatter_mode: str, **shared: Value
) -> Closure:
    colour_0, tint_82, colour_90 = (dr.maximum(_colour(colour), 0) for colour in (color0, color82, color90))
    specular = _Specular(at, Schlick(colour_0, tint_82, colour_90, exponent[0]), **shared)
    albedo = mi.Color3f(channel_mean(specular.albedo(colour_0, colour_90)))
    return specular.closure(scatter_mode, mi.Color3f(1), ior_of(channel_mean(colour_0)), albedo)


def _add(at: Point, in1: Closure | None, in2: Closure | None) -> Closure:
    first = or_nothing(in1)
    second = or_nothing(in2)
    return Closure(summed(first.weights, second.weights), dr.maximum(first.throughput + second.throughput - 1, 0))


def _multiply(at: Point, in1: Closure | None, in2: Value) -> Closure:
    closure = or_nothing(in1)
    factor = dr.clip(_colour(in2), 0, 1)
    return Closure({} if lobe.is_black(factor) else closure.times(factor), closure.throughput)


def _mix(at: Point, fg: Closure | None, bg: Closure | None, mix: Value) -> Closure:
    front = or_nothing(fg)
    back = or_nothing(bg)
    return Closure(
        summed(back.times(1 - mix[0]), front.times(mix[0])),
        throughput=dr.lerp(back.throughput, front.throughput, mix[0]),
        holes=dr.lerp(back.holes, front.holes, mix[0]),
    )


def _surface(at: Point, opacity: Value, bsdf: Closure | None = None, **ignored: Value) -> Closure:
    coverage = dr.clip(opacity[0], 0, 1)
    return Closure(or_nothing(bsdf).times(coverage), throughput=mi.Color3f(0), holes=1 - coverage)


def _unlit(at: Point, transmission: Value, transmission_color: Value, opacity: Value) -> Closure:
    coverage = dr.clip(opacity[0], 0, 1)
    straight = lobe.delta(mi.BSDFFlags.Null, -at.hit.wi, _colour(transmission_color * transmission))
    weights: dict[Part, mi.Color3f] = {} if lobe.is_constant(transmission[0], 0) else {straight: mi.Color3f(coverage)}
    return Closure(weights, throughput=mi.Color3f(0), holes=1 - coverage)


NODES: Table = {
    "oren_nayar_diffuse_bsdf": _oren_nayar,
    "burley_diffuse_bsdf": _burley,
    "subsurface_bsdf": _subsurface,
    "translucent_bsdf": _translucent,
    "sheen_bsdf": _sheen,
    "dielectric_bsdf": _dielectric,
    "conductor_bsdf": _conductor,
    "generalized_schlick_bsdf": _schlick,
    "black": lambda at: Closure({}, throughput=mi.Color3f(0)),
    "layer": lambda at, top, base: closures.layer(or_nothing(top), or_nothing(base), at.hit),
    "add_bsdf": _add,
    "multiply_bsdf": _multiply,
    "mix_bsdf": _mix,
    "surface": _surface,
    "surface_unlit": _unlit,
}
