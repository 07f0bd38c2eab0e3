"""The truth for the `gltf` plugin: appendix B of the specification and its extensions, in plain NumPy."""

import numpy as np

UP = np.array([0.0, 0, 1])
XYZ_TO_RGB = np.array(
    [[3.2404542, -1.5371385, -0.4985314], [-0.969266, 1.8760108, 0.041556], [0.0556434, -0.2040259, 1.0572252]]
)


def dot(a, b):
    return (a * b).sum(axis=-1, keepdims=True)


def unit(a):
    return a / np.sqrt(dot(a, a))


def mix(a, b, weight):
    return a * (1 - weight) + b * weight


def largest(colour):
    return colour.max(axis=-1, keepdims=True)


def schlick(f0, cosine):
    return f0 + (1 - f0) * (1 - np.abs(cosine)) ** 5


def ggx(view, light, normal, tangent, alpha_t, alpha_b):
    """Return the visibility times the distribution."""
    tangent = unit(tangent - normal * dot(tangent, normal))
    bitangent = np.cross(normal, tangent)
    half = unit(view + light)
    spread = (dot(half, tangent) / alpha_t) ** 2 + (dot(half, bitangent) / alpha_b) ** 2 + dot(half, normal) ** 2
    distribution = (dot(half, normal) > 0) / (np.pi * alpha_t * alpha_b * spread**2)

    def length(w):
        return np.sqrt((alpha_t * dot(w, tangent)) ** 2 + (alpha_b * dot(w, bitangent)) ** 2 + dot(w, normal) ** 2)

    return distribution * 0.5 / (np.abs(dot(light, normal)) * length(view) + np.abs(dot(view, normal)) * length(light))


def charlie(view, light, normal, roughness):
    alpha = roughness**2
    ends = np.array([[21.5473, 3.82987, 0.19823, -1.9776, -4.32054], [25.3245, 3.32435, 0.16801, -1.27393, -4.85967]])
    a, b, c, d, e = mix(*ends, (1 - alpha) ** 2)

    def curve(x):
        return a / (1 + b * x**c) + d * x + e

    cos_v, cos_l = (np.abs(dot(w, normal)).clip(0, 1) for w in (view, light))
    lambdas = [np.exp(np.where(x < 0.5, curve(x), 2 * curve(0.5) - curve(1 - x))) for x in (cos_v, cos_l)]
    distribution = (2 + 1 / alpha) * (1 - dot(unit(view + light), normal) ** 2) ** (0.5 / alpha) / (2 * np.pi)
    return distribution / ((1 + sum(lambdas)) * 4 * cos_v * cos_l)


def charlie_albedo(cosine, roughness):
    cosines = np.linspace(0.03, 1, 40) ** 2
    z, phi = (
        axis.reshape(-1, 1) for axis in np.meshgrid((np.arange(200) + 0.5) / 200, (np.arange(20) + 0.5) / 20 * np.pi)
    )
    lights = np.hstack([np.sqrt(1 - z * z) * np.cos(phi), np.sqrt(1 - z * z) * np.sin(phi), z])
    views = [np.array([np.sqrt(1 - x * x), 0, x]) for x in cosines]
    albedos = [2 * np.pi * np.mean(charlie(view, lights, UP, roughness) * z) for view in views]
    return np.interp(cosine, cosines, np.minimum(albedos, 1))


def sensitivity(path_difference, shift):
    phase = 2 * np.pi * path_difference * 1e-9
    height = np.array([5.4856e-13, 4.4201e-13, 5.2481e-13])
    centre = np.array([1.681e6, 1.7953e6, 2.2084e6])
    variance = np.array([4.3278e9, 9.3046e9, 6.6121e9])
    xyz = height * np.sqrt(2 * np.pi * variance) * np.cos(centre * phase + shift) * np.exp(-variance * phase**2)
    second = np.cos(2.2399e6 * phase + shift[..., :1]) * np.exp(-4.5282e9 * phase**2)
    xyz[:, :1] += 9.747e-14 * np.sqrt(2 * np.pi * 4.5282e9) * second
    return xyz / 1.0685e-7 @ XYZ_TO_RGB.T


def iridescent(f0, cosine, ior, thickness):
    cos_film = np.sqrt(1 - (1 - cosine**2) / ior**2)
    base_ior = (1 + np.sqrt(f0 + 1e-4)) / (1 - np.sqrt(f0 + 1e-4))
    r12 = schlick(((ior - 1) / (ior + 1)) ** 2, cosine)
    r23 = schlick(((base_ior - ior) / (base_ior + ior)) ** 2, cos_film)
    shift = np.pi + np.pi * (base_ior < ior)
    r123 = (r12 * r23).clip(1e-5, 0.9999)
    inner = (1 - r12) ** 2 * r23 / (1 - r123)
    fringes = [r123 ** (m / 2) * sensitivity(m * 2 * ior * thickness * cos_film, m * shift) for m in (1, 2)]
    return np.maximum(r12 + inner + 2 * (inner - (1 - r12)) * sum(fringes), 0)


def specified(material, view, light, texel):
    """Return f·cos [N, 3]. `texel(reference, is_srgb)` gives a texture's RGBA [N, 4], or ones if there is none."""
    core = material.get("pbrMetallicRoughness", {})
    given = {key: x for part in material.get("extensions", {}).values() for key, x in part.items()}

    def parameter(name, default, channel):
        rgba = texel(given.get(f"{name}Texture"), channel == slice(3))
        return np.array(given.get(f"{name}Factor", default)) * rgba[:, channel]

    def normal_of(reference):
        scale = (reference or {}).get("scale", 1)
        return unit((2 * texel(reference, False)[:, :3] - 1) * [scale, scale, 1]) if reference else UP

    base = core.get("baseColorFactor", 1) * texel(core.get("baseColorTexture"), True)
    colour = base[:, :3]
    packed = texel(core.get("metallicRoughnessTexture"), False)
    metallic = core.get("metallicFactor", 1) * packed[:, [2]]
    alpha = (core.get("roughnessFactor", 1) * packed[:, [1]]) ** 2
    normal = normal_of(material.get("normalTexture"))

    brushing = texel(given.get("anisotropyTexture"), False)
    angle = given.get("anisotropyRotation", 0) + np.zeros((len(view), 1))
    if "anisotropyTexture" in given:
        angle += np.arctan2(2 * brushing[:, [1]] - 1, 2 * brushing[:, [0]] - 1)
    tangent = np.hstack([np.cos(angle), np.sin(angle), 0 * angle])
    alpha_t = mix(alpha, 1, (given.get("anisotropyStrength", 0) * brushing[:, [2]]) ** 2)

    # Light from behind counts as its mirror image.
    is_behind = light[:, 2:] < 0
    cos_l = np.maximum(np.where(is_behind, -1, 1) * dot(light, normal), 0)
    mirrored = np.where(is_behind, light - 2 * normal * dot(light, normal), light)
    cos_d = dot(view, unit(view + mirrored))
    specular = ggx(view, mirrored, normal, tangent, alpha_t, alpha)

    ior = given.get("ior", 1.5)
    weight = parameter("specular", 1, [3])
    f0 = np.minimum(((ior - 1) / (ior + 1)) ** 2 * parameter("specularColor", 1, slice(3)), 1)
    film = parameter("iridescence", 0, [0])
    thinnest, thickest = given.get("iridescenceThicknessMinimum", 100), given.get("iridescenceThicknessMaximum", 400)
    thickness = mix(thinnest, thickest, parameter("iridescenceThickness", 1, [1]))
    film_ior = given.get("iridescenceIor", 1.3)
    of_dielectric = mix(weight * schlick(f0, cos_d), iridescent(weight * f0, cos_d, film_ior, thickness), film)
    of_metal = mix(schlick(colour, cos_d), iridescent(colour.clip(0, 0.999), cos_d, film_ior, thickness), film)

    transmission = parameter("transmission", 0, [0])
    body = colour * np.where(is_behind, transmission * specular, (1 - transmission) / np.pi)
    reflected = specular * ~is_behind
    value = cos_l * mix((1 - largest(of_dielectric)) * body + of_dielectric * reflected, of_metal * reflected, metallic)

    if "sheenColorFactor" in given:
        sheen = parameter("sheenColor", 0, slice(3))
        roughness = given["sheenRoughnessFactor"]
        albedo = np.maximum(*(charlie_albedo(np.abs(dot(w, normal)), roughness) for w in (view, light)))
        value = (
            value * (1 - largest(sheen) * albedo) + sheen * charlie(view, light, normal, roughness) * cos_l * ~is_behind
        )
    if "clearcoatFactor" in given:
        coat_normal = normal_of(given.get("clearcoatNormalTexture"))
        coat_alpha = parameter("clearcoatRoughness", 0, [1]) ** 2
        coat = ggx(view, light, coat_normal, tangent, coat_alpha, coat_alpha) * np.maximum(dot(light, coat_normal), 0)
        value = mix(value, coat * ~is_behind, parameter("clearcoat", 0, [0]) * schlick(0.04, dot(view, coat_normal)))

    opacities = {"OPAQUE": 1, "BLEND": base[:, 3:], "MASK": base[:, 3:] >= material.get("alphaCutoff", 0.5)}
    return value * opacities[material.get("alphaMode", "OPAQUE")]
