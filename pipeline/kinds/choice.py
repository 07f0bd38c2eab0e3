"""Choosing a material's kind."""

from pipeline.config import TrainConfig
from pipeline.kinds.base import Kind
from pipeline.kinds.object_scene import ObjectKind, TexturedObjectKind
from pipeline.kinds.patch import PatchKind
from pipeline.kinds.photographs import PhotographsKind
from pipeline.kinds.slice import SliceKind
from pipeline.kinds.table import TableKind
from pipeline.kinds.texture import TextureKind
from pipeline.kinds.uniform import UniformKind
from pipeline.kinds.variety import CollectionKind, FamilyKind
from pipeline.kinds.walks import WalksKind
from pipeline.materials.material import Material
from pipeline.model.latents import UNIFORM, Latents

KINDS = (
    TexturedObjectKind,
    ObjectKind,
    SliceKind,
    TableKind,
    FamilyKind,
    CollectionKind,
    PatchKind,
    PhotographsKind,
    TextureKind,
    WalksKind,
    UniformKind,
)


def kind_of(material: Material, config: TrainConfig, latents: Latents = UNIFORM) -> Kind:
    """Return the first of KINDS that takes the material. `latents` are those of its network, if it has one yet."""
    kind = next(kind for kind in KINDS if kind.takes(material, config))
    return kind(material, config, latents)
