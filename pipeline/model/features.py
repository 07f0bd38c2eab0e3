"""The network's inputs, written once for Dr.Jit arrays, PyTorch tensors and NumPy arrays.

A model file names the features that it was trained on. A name's meaning is therefore fixed: add names, never edit.

Every material gets the half vector h, and the logarithms of sin²θh, cos θi and cos θo. Some get more:

- One that is not reciprocal gets h relative to the plane of wi, as measured tables are laid out. Reciprocity is never
  forced on it.
- An anisotropic, mirror-symmetric one gets its azimuths folded into one quadrant, on a logarithmic scale that keeps its
  albedo right.
- Glass gets the half vector of refraction and its Fresnel term, because total internal reflection begins at a sharp
  edge.
- `hair` gets the angles along and around the fibre, because its lobes lie on cones.
"""

import math
import re
from collections.abc import Callable, Sequence
from functools import cached_property

from pipeline.model.latents import Shadows, WithShadows
from pipeline.model.ops import Array, Ops, Vector


class Geometry:
    """A pair of local unit directions, mirrored so that wi is above the surface, and their half vector."""

    def __init__(self, ops: Ops, wi: Vector, wo: Vector, eta: float, latents: Sequence[Array] = ()) -> None:
        self.ops = ops
        self.inner_eta = eta  # inside over outside
        self.latents = latents
        self.is_front = wi[2] >= 0
        self.side = ops.select(self.is_front, 1.0, -1.0)
        self.raw_wi = wi
        self.raw_wo = wo
        self.wi = (wi[0], wi[1], abs(wi[2]))
        self.wo = (wo[0], wo[1], wo[2] * self.side)
        self.is_transmitted = self.wo[2] < 0
        self.refracts = eta != 1
        self.eta = ops.select(self.is_front, eta, 1 / eta)  # relative to wi's side
        self._about: dict[int, Geometry] = {}

    def with_normal(self, x: Array, y: Array) -> "Geometry":
        """Return the same pair with another shading normal."""
        return Geometry(self.ops, self.raw_wi, self.raw_wo, self.inner_eta, (x, y))

    def about(self, normal: int) -> "Geometry":
        """Return the same pair, with this one of the latents' normals as its shading normal."""
        if normal == 0:
            return self
        if normal not in self._about:
            self._about[normal] = self.with_normal(self.latents[2 * normal], self.latents[2 * normal + 1])
        return self._about[normal]

    @cached_property
    def frame(self) -> tuple[Vector, Vector, Vector]:
        """The shading frame: a tangent, a bitangent, and the normal whose x and y are the first two latents."""
        ops = self.ops
        x, y = self.latents[0], self.latents[1]
        z = ops.sqrt(ops.select(x * x + y * y < 0.9999, 1 - x * x - y * y, 1e-4))

        # Seen from inside a refracting surface, the normal is reversed, and not mirrored.
        sign = self.side if self.refracts else 1.0
        # As in Mitsuba, it never faces away from wi.
        faces_wi = (x * self.wi[0] + y * self.wi[1]) * sign + z * self.wi[2] > 0
        sign = ops.select(faces_wi, sign, -sign)
        scale = 1 / ops.sqrt(x * x + y * y + z * z)
        x = x * sign * scale
        y = y * sign * scale
        z = z * scale

        # The tangent is the local x axis, made perpendicular to the normal.
        scale = 1 / ops.sqrt(y * y + z * z)
        tangent = ((1 - x * x) * scale, -x * y * scale, -x * z * scale)
        bitangent = (0 * x, z * scale, -y * scale)
        return tangent, bitangent, (x, y, z)

    @cached_property
    def tilted(self) -> "Geometry":
        """The same pair in the shading frame. Model files name its features `tilted.NAME`."""
        wi = [dot(self.wi, axis) for axis in self.frame]
        wo = [dot(self.wo, axis) for axis in self.frame]
        # Undo the mirroring, which the new geometry does again.
        wi[2] = (abs(wi[2]) + 1e-9) * self.side
        wo[2] = wo[2] * self.side
        return Geometry(self.ops, wi, wo, self.inner_eta)

    @cached_property
    def shadows(self) -> Shadows:
        assert isinstance(self.latents, WithShadows)
        return self.latents.shadows(self.raw_wo)

    @cached_property
    def h(self) -> Vector:
        """The normal of the microfacet that turns wi into wo. A thin sheet transmits the mirror image of its lobe."""
        wi, wo = self.wi, self.wo
        select = self.ops.select
        if self.refracts:
            eta = select(self.is_transmitted, self.eta, 1.0)
            x, y, z = (wi[axis] + eta * wo[axis] for axis in range(3))
            # Turn it to point above the surface.
            x = select(z < 0, -x, x)
            y = select(z < 0, -y, y)
            z = abs(z)
        else:
            x = wi[0] + wo[0]
            y = wi[1] + wo[1]
            z = wi[2] + abs(wo[2])
        z = z + 1e-12  # opposite grazing directions have no half vector: give them the normal
        scale = 1 / self.ops.sqrt(x * x + y * y + z * z)
        return x * scale, y * scale, z * scale

    @cached_property
    def sin2_h(self) -> Array:
        return self.h[0] * self.h[0] + self.h[1] * self.h[1]

    @cached_property
    def cos_d(self) -> Array:
        """The cosine of the difference angle, between wi and h."""
        return abs(dot(self.wi, self.h))

    @cached_property
    def azimuth_i(self) -> tuple[Array, Array]:
        """The cosine and sine of wi's azimuth, which is taken to be zero at the normal."""
        x = self.wi[0] + 1e-12
        y = self.wi[1]
        scale = 1 / self.ops.sqrt(x * x + y * y + 1e-32)
        return x * scale, y * scale

    @cached_property
    def h_along(self) -> Array:
        """h's tilt towards wi, in the plane of incidence."""
        return self.azimuth_i[0] * self.h[0] + self.azimuth_i[1] * self.h[1]

    @cached_property
    def h_across(self) -> Array:
        """h's tilt out of the plane of incidence. Its sign tells a pair from its mirror image."""
        return self.azimuth_i[0] * self.h[1] - self.azimuth_i[1] * self.h[0]

    @cached_property
    def difference(self) -> tuple[Array, Array]:
        """The x and y of Rusinkiewicz's difference vector: wo, after the two turns that take h to the normal."""
        x = self.h[0] + 1e-12
        y = self.h[1]
        sin_h = self.ops.sqrt(x * x + y * y + 1e-32)
        along = (x * self.wo[0] + y * self.wo[1]) / sin_h
        across = (x * self.wo[1] - y * self.wo[0]) / sin_h
        return self.h[2] * along - sin_h * abs(self.wo[2]), across

    @cached_property
    def has_no_facet(self) -> Array:
        """Whether only a microfacet that faces away could refract wi into wo."""
        return self.is_transmitted & ((dot(self.wi, self.h) <= 0) | (dot(self.wo, self.h) >= 0))

    @cached_property
    def fresnel(self) -> Array:
        """The fraction of the light that a dielectric microfacet sends wo's way."""
        select = self.ops.select
        cos_i = self.cos_d
        eta = self.eta
        cos2_t = 1 - (1 - cos_i * cos_i) / (eta * eta)
        cos_t = self.ops.sqrt(select(cos2_t > 1e-12, cos2_t, 1e-12))
        reflected = dielectric_reflectance(cos_i, cos_t, eta)
        return select(self.is_transmitted, abs(1 - reflected), reflected)

    @cached_property
    def around_fibre(self) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        """The sine and cosine of wi's angle from the normal, and of wo's, as seen along a fibre that lies on y."""

        def sine_and_cosine(x: Array, z: Array) -> tuple[Array, Array]:
            scale = 1 / self.ops.sqrt(x * x + z * z + 1e-12)
            return x * scale, z * scale

        return sine_and_cosine(self.wi[0], self.wi[2] * self.side), sine_and_cosine(self.wo[0], self.raw_wo[2])

    @cached_property
    def turn_around_fibre(self) -> tuple[Array, Array]:
        """The sine and cosine of the angle between those two."""
        (sin_i, cos_i), (sin_o, cos_o) = self.around_fibre
        return sin_o * cos_i - cos_o * sin_i, cos_o * cos_i + sin_o * sin_i

    def centred_log(self, x: Array, floor: float) -> Array:
        """Map x from 0 to 1 onto a logarithmic scale from -1 to 1 that flattens out below `floor`."""
        return 1 - self.ops.log(x + floor) * (2 / math.log(floor))


def dot(a: Vector, b: Vector) -> Array:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def dielectric_reflectance(cos_i: Array, cos_t: Array, eta: Array) -> Array:
    """Return Fresnel's reflectance, given the cosines on both sides. `cos_t` must be positive, however small."""
    # These are the amplitudes of the two polarisations.
    s = (cos_i - eta * cos_t) / (cos_i + eta * cos_t)
    p = (eta * cos_i - cos_t) / (eta * cos_i + cos_t)
    return (s * s + p * p) / 2


def _facing(g: Geometry) -> Array:
    """Return a steep step, from -1 to 1, where the latents' own normal turns to face wi. `frame` hides that."""
    x, y = g.latents[:2] if len(g.latents) >= 2 else (0 * g.wi[0], 0 * g.wi[1])
    z = g.ops.sqrt(g.ops.relu(1 - x * x - y * y) + 1e-12)
    cosine = (x * g.wi[0] + y * g.wi[1]) * (g.side if g.refracts else 1.0) + z * g.wi[2]
    return cosine / g.ops.sqrt(cosine * cosine + 1e-6)


def _fifth_power(x: Array) -> Array:
    return (x * x) * (x * x) * x


FEATURES: dict[str, Callable[[Geometry], Array]] = {
    "cos_i": lambda g: 2 * g.wi[2] - 1,
    "cos_o": lambda g: 2 * abs(g.wo[2]) - 1,
    "cos_h": lambda g: 2 * g.h[2] - 1,
    "cos_d": lambda g: 2 * g.cos_d - 1,
    "sin_h": lambda g: 2 * g.ops.sqrt(g.sin2_h + 1e-20) - 1,
    "log_sin2_h_6": lambda g: g.centred_log(g.sin2_h, 1e-6),
    "log_sin2_h_4": lambda g: g.centred_log(g.sin2_h, 1e-4),
    "log_sin2_h_2": lambda g: g.centred_log(g.sin2_h, 1e-2),
    "log_cos_i": lambda g: g.centred_log(g.wi[2], 1e-2),
    "log_cos_o": lambda g: g.centred_log(abs(g.wo[2]), 1e-2),
    "schlick": lambda g: 2 * _fifth_power(1 - g.cos_d) - 0.5,
    "log_cos_d": lambda g: g.centred_log(g.cos_d, 1e-2),
    "log_cos_oh": lambda g: g.centred_log(abs(dot(g.wo, g.h)), 1e-2),
    "theta_i": lambda g: 2 * g.ops.sqrt(abs(1 - g.wi[2]) + 1e-6) - 1,
    "h_along": lambda g: 1.5 * g.h_along,
    "h_across": lambda g: 1.5 * g.h_across,
    "abs_h_across": lambda g: 3 * abs(g.h_across) - 1,
    "cos_phi_h": lambda g: g.h_along / g.ops.sqrt(g.sin2_h + 1e-6),
    "sin_phi_h": lambda g: 2 * abs(g.h_across) / g.ops.sqrt(g.sin2_h + 1e-6) - 1,
    "log_wi_x2": lambda g: g.centred_log(g.wi[0] * g.wi[0], 3e-2),
    "log_wi_y2": lambda g: g.centred_log(g.wi[1] * g.wi[1], 3e-2),
    "log_wo_x2": lambda g: g.centred_log(g.wo[0] * g.wo[0], 3e-2),
    "log_wo_y2": lambda g: g.centred_log(g.wo[1] * g.wo[1], 3e-2),
    "abs_h_x": lambda g: 2 * abs(g.h[0]) - 1,
    "abs_h_y": lambda g: 2 * abs(g.h[1]) - 1,
    "wi_x": lambda g: g.wi[0],
    "wi_y": lambda g: g.wi[1],
    "wo_x": lambda g: g.raw_wo[0],
    "wo_y": lambda g: g.raw_wo[1],
    "wo_z": lambda g: g.raw_wo[2],
    "h_x": lambda g: g.h[0],
    "h_y": lambda g: g.h[1],
    "log_h_x2_4": lambda g: g.centred_log(g.h[0] * g.h[0], 1e-4),
    "log_h_y2_4": lambda g: g.centred_log(g.h[1] * g.h[1], 1e-4),
    "log_h_x2_2": lambda g: g.centred_log(g.h[0] * g.h[0], 1e-2),
    "log_h_y2_2": lambda g: g.centred_log(g.h[1] * g.h[1], 1e-2),
    "side": lambda g: g.side,
    "transmitted": lambda g: g.ops.select(g.is_transmitted, 1.0, -1.0),
    "log_fresnel": lambda g: g.centred_log(g.fresnel, 1e-3),
    "wi_z": lambda g: g.wi[2] * g.side,
    "near_h_x": lambda g: g.h[0] / g.ops.sqrt(g.sin2_h + 2e-3),
    "near_h_y": lambda g: g.h[1] / g.ops.sqrt(g.sin2_h + 2e-3),
    "log_lit": lambda g: g.centred_log(g.ops.relu(g.wo[2]), 1e-2),
    "facing": _facing,
    "mean_cos": lambda g: g.wi[2] + abs(g.wo[2]) - 1,
    "mean_log_cos": lambda g: (g.centred_log(g.wi[2], 1e-2) + g.centred_log(abs(g.wo[2]), 1e-2)) / 2,
    "fibre_sin_i": lambda g: g.around_fibre[0][0],
    "fibre_cos_i": lambda g: g.around_fibre[0][1],
    "fibre_sin_turn": lambda g: g.turn_around_fibre[0],
    "fibre_cos_turn": lambda g: g.turn_around_fibre[1],
    "fibre_cone": lambda g: 2 * (g.wi[1] + g.wo[1]),  # zero on the cone that a smooth fibre scatters into
    "fibre_across_i": lambda g: 2 * g.ops.sqrt(g.wi[0] * g.wi[0] + g.wi[2] * g.wi[2] + 1e-12) - 1,
    "fibre_across_o": lambda g: 2 * g.ops.sqrt(g.wo[0] * g.wo[0] + g.wo[2] * g.wo[2] + 1e-12) - 1,
    "difference_along": lambda g: g.difference[0],
    "difference_across": lambda g: g.difference[1],
}
# Only latents with parallax give these.
OF_SHADOWS: dict[str, Callable[[Geometry], Array]] = {
    "least_clearance": lambda g: 2 * g.shadows.least_clearance,
    "mean_clearance": lambda g: 1.5 * g.shadows.mean_clearance,
}
OF_WI_ALONE = (
    *("cos_i", "log_cos_i", "theta_i", "log_wi_x2", "log_wi_y2", "wi_x", "wi_y", "wi_z", "side", "facing"),
    *("fibre_sin_i", "fibre_cos_i", "fibre_across_i"),
)


def about_normal(name: str, normal: int = 0) -> str:
    """Return the name of a feature about one of the latents' normals: `tilted.NAME`, `tilted2.NAME` and so on."""
    return f"tilted{normal + 1 if normal else ''}.{name}"


def plain_name(name: str) -> str:
    """Return a feature's name without the normal that it is taken about."""
    return re.sub(r"^tilted\d*\.", "", name)


def feature(name: str) -> Callable[[Geometry], Array]:
    """Beside FEATURES and OF_SHADOWS there are `latent.N`, and the names that `about_normal` gives."""
    if re.fullmatch(r"latent\.\d+", name):
        return lambda g: g.latents[int(name.removeprefix("latent."))]
    if name in OF_SHADOWS:
        return OF_SHADOWS[name]
    plain = FEATURES[plain_name(name)]
    if name in FEATURES:
        return plain
    normal = int(name.partition(".")[0].removeprefix("tilted") or 1) - 1
    return lambda g: plain(g.about(normal).tilted)


def depends_on_wo(name: str) -> bool:
    """Tell whether a feature may differ between two evaluations at one hit."""
    return not (name.startswith("latent.") or plain_name(name) in OF_WI_ALONE)
