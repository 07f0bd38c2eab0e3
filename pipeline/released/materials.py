"""What `pipeline.materials` offered before references and domains."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import mitsuba as mi

from pipeline.domains.variety import Variety
from pipeline.fitting.delta_probe import traced_energies
from pipeline.materials.fingerprint import Fingerprint
from pipeline.model.encoding import Support
from pipeline.readers import merl, nbrdf
from pipeline.readers.formats import FileRequest
from pipeline.readers.map_names import MapName
from pipeline.references import bank
from pipeline.references.base import Facts, Reference
from pipeline.references.eval_only import mixed_pdf, mixed_sample
from pipeline.references.mitsuba_bsdf import MitsubaBsdf
from pipeline.references.probe import probe_surface
from pipeline.references.rows import Rows
from pipeline.references.surface import Surface
from pipeline.references.table import Measurements
from pipeline.references.traits import Traits


def _as_bsdf(reference: Reference) -> "mi.BSDF":
    bsdf = Surface(reference).as_bsdf()
    bsdf.is_measured = reference.is_known
    return bsdf


def load_merl(path: Path) -> "mi.BSDF":
    return _as_bsdf(merl.read(FileRequest(path)))


def load_nbrdf(path: Path) -> "mi.BSDF":
    return _as_bsdf(nbrdf.read(FileRequest(path)))


OUR_READERS = {"merl": load_merl, "nbrdf": load_nbrdf}


def sampled_bsdf(evaluate: Callable[..., "mi.Color3f"], flags: int) -> "mi.BSDF":
    class Sampled(mi.BSDF):
        pdf = mixed_pdf
        sample = mixed_sample

        def __init__(self) -> None:
            super().__init__(mi.Properties())
            self.m_flags = flags or mi.BSDFFlags.GlossyReflection | mi.BSDFFlags.FrontSide
            self.m_components = [self.m_flags]

        def eval(self, ctx: "mi.BSDFContext", si: Any, wo: "mi.Vector3f", active: "mi.Bool" = True) -> "mi.Color3f":
            return evaluate(ctx, si, wo, active)

    return Sampled()


def proposing_surface(support: Support) -> Surface:
    class Cosine(Reference):
        facts = Facts(is_noisy=False, support=support)

        def estimate(self, si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", sampler: "mi.Sampler") -> "mi.Color3f":
            return mi.Color3f(abs(wo.z))

    return Surface(Cosine())


def probe(
    surface: Surface, name: str, may_be_noisy: bool = True, may_be_black: bool = False, may_vary: bool = True
) -> Traits:
    bsdf = surface.reference.native_bsdf()
    if bsdf and may_be_noisy:
        surface = surface.replace(reference=MitsubaBsdf(bsdf, is_native=False, is_noisy=None))
    return probe_surface(surface, name, may_be_black, may_vary).traits


def traced_shares(surface: Surface, wi: "mi.Vector3f", jitter: "mi.Float", is_native: bool) -> list["mi.Float"]:
    return traced_energies(surface, wi, jitter)


def material_fields(
    name: str,
    surface: Surface,
    traits: Traits,
    source: dict[str, Any],
    fingerprint: Fingerprint,
    is_native: bool | None = None,
    fingerprint_noise: float = 0.0,
    table: Rows | None = None,
    variety: Variety | None = None,
    description: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Today it is the reference that knows whether it is native, and that holds a table."""
    if table is not None:
        surface = Surface(Measurements(table))
    kept = {"name": name, "surface": surface, "traits": traits, "source": source, "fingerprint": fingerprint}
    return kept | {"fingerprint_noise": fingerprint_noise, "variety": variety, "description": description}


def placed(file: str, kind: str | None, set_name: str, variant: tuple[str, ...] = ()) -> MapName:
    return MapName(file, kind, folders=(), set_words=(set_name,), variant=variant)


def use(self: Variety, latents: Any) -> None:
    vars(self).update(vars(self.with_latents(latents)))


class Bank:
    """A bank of BSDFs, which stands where one does."""

    def __init__(
        self,
        bsdfs: Sequence["mi.BSDF"],
        index: "mi.UInt32",
        point: Sequence["mi.Float"] = (),
        during: Callable[[Any], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        self.bank = bank.Bank([MitsubaBsdf(bsdf) for bsdf in bsdfs], index, point, during)

    def _call(self, method: str, ctx: "mi.BSDFContext", *arguments: Any) -> Any:
        return self.bank.switch(lambda member, *given: getattr(member.bsdf, method)(ctx, *given), *arguments)

    def eval(self, *arguments: Any) -> Any:
        return self._call("eval", *arguments)

    def pdf(self, *arguments: Any) -> Any:
        return self._call("pdf", *arguments)

    def sample(self, *arguments: Any) -> Any:
        return self._call("sample", *arguments)
