"""Released constants that nothing in the package reads any more. They keep their values."""

import re

from pipeline.backends.pytorch_latents import point_of

ADDRESSES = ("own", "shared", "shards", "batches", "rates", "losses", "counters", "numbers", "yield_core")
STATE = ("weights", "mean", "variance", "basis", "covariance")
WORK_PER_THREAD = {"fused": 2**20, "pytorch": 2**25}

ATTRIBUTE_READERS = ("eval_attribute", "eval_attribute_1", "eval_attribute_3", "eval_attribute_x", "has_attribute")
CALLS = {
    "texture": ("is textured: call net(wi, wo, uv=uv, level=0)", ({"uv"}, {"uv", "level"}), point_of),
    "family": ("is a family: call net(wi, wo, parameters={key: values})", ({"parameters"},), point_of),
    "collection": ("is a collection: call net(wi, wo, member=name), or code=", ({"member"}, {"code"}), point_of),
}

KNOWN_HEADING = re.compile("w[io][xyz]|(theta|phi)[io]|(value|brdf)[rgb]?")
VALUES = "value (f·cos) or brdf (f)"
ROLES = {
    "base_color": ("base_color",),
    "roughness": ("roughness", "packed", "gloss"),
    "metallic": ("metallic", "packed"),
    "normal": ("opengl", "directx", "normal"),
    "opacity": ("opacity",),
}

LATER_KEYS = (
    *("model.activation", "model.inputs", "model._target_", "model.arguments", "optimizer._target_"),
    *("optimizer.arguments", "sampling.held_out", "loss_guard", "init", "stop", "texture"),
    *("sampling.reuse", "vary", "code_length", "allow_black", "model.horizon"),
)
