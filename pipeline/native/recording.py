"""The functions that cpp/model.h asks of a model, recorded from the scatterer."""

from collections.abc import Callable, Iterable, Sequence

from pipeline.exports.functions import CHOICE, SQUARE, WI, WO, Argument, Function, texture_reading
from pipeline.exports.preparing import Split, split
from pipeline.frameworks import symbolic
from pipeline.frameworks.symbolic import SYMBOLIC, Term, lift
from pipeline.model.axes import Tangents, bump_normal, image_handedness
from pipeline.model.latent_relief import InTile, in_tile
from pipeline.model.model_file import Model
from pipeline.model.ops import Array
from pipeline.model.scatterer import Scatterer, components

IS_RADIANCE = Argument("is_radiance", 1)
TANGENT_LENGTH = 4  # as in cpp/model.h


def _function(name: str, arguments: tuple[Argument, ...], results: Iterable[Array]) -> Function:
    return Function(name, arguments, list(map(lift, results)))


class NativeRecorder:
    """A *selection* is a set of wanted components, as a mask with a bit for each."""

    def __init__(self, model: Model) -> None:
        latents = model.encoding.latents
        self.model = model
        self.components = components(model)
        self.selections = range(1, 2 ** len(self.components))
        self.point = Argument("point", latents.point_length + TANGENT_LENGTH)

        numbers = self.point.terms()
        fetch = texture_reading("texel", latents.texture)
        sampler = texture_reading("filtered", latents.texture)
        tangents = Tangents(*numbers[-TANGENT_LENGTH:])
        if latents.is_tile:
            lie = in_tile(SYMBOLIC, WI.terms(), tangents)
        else:
            lie = InTile(WI.terms(), image_handedness(SYMBOLIC, tangents) if model.encoding.y_against_v else None)
        self.handedness = lie.handedness
        self.latents = latents.seen(SYMBOLIC, numbers[:-TANGENT_LENGTH], lie.view, fetch, sampler)
        if latents.bump_uv_size:
            self.latents[:2] = bump_normal(SYMBOLIC, self.latents[0], self.latents[1], tangents, latents.bump_uv_size)

    def _scatterer(self, wanted: list[str] | None = None, is_radiance: bool = True) -> Scatterer:
        return Scatterer(
            self.model, SYMBOLIC, symbolic.run, WI.terms(), self.latents, wanted, is_radiance, self.handedness
        )

    def _in_either_mode(self, wanted: list[str], results_of: Callable[[Scatterer], Sequence[Array]]) -> list[Term]:
        """Record results for both transport modes. Where they differ, the argument `is_radiance` chooses."""
        from_eye = results_of(self._scatterer(wanted, is_radiance=True))
        from_lamp = results_of(self._scatterer(wanted, is_radiance=False))
        both = symbolic.merged(list(map(lift, [*from_eye, *from_lamp])))
        (is_radiance,) = IS_RADIANCE.terms()
        pairs = zip(both[: len(from_eye)], both[len(from_eye) :], strict=True)
        return [a if a is b else SYMBOLIC.select(is_radiance > 0, a, b) for a, b in pairs]

    def _selection(self, mask: int) -> list[Function]:
        wanted = [name for index, name in enumerate(self.components) if mask >> index & 1]

        def scale(scatterer: Scatterer) -> list[Array]:
            _, scale = scatterer.arguments(WO.terms())
            return [scale]

        def sample(scatterer: Scatterer) -> list[Array]:
            (choice,) = CHOICE.terms()
            drawn = scatterer.sample(choice, SQUARE.terms())
            is_delta = SYMBOLIC.select(drawn.is_delta, 1.0, 0.0)
            return [*drawn.wo, drawn.pdf, is_delta, *drawn.delta_weight, drawn.eta, drawn.component]

        return [
            _function(f"scale{mask}", (WO, IS_RADIANCE), self._in_either_mode(wanted, scale)),
            _function(f"pdf{mask}", (WO,), [self._scatterer(wanted).pdf(WO.terms())]),
            _function(f"sample{mask}", (CHOICE, SQUARE, IS_RADIANCE), self._in_either_mode(wanted, sample)),
        ]

    def _network(self) -> Function:
        scatterer = self._scatterer()
        if not scatterer.is_smooth:
            return _function("network", (WO,), [0.0] * 3)
        inputs, _ = scatterer.arguments(WO.terms())
        outputs = symbolic.run(self.model.graph, self.model.flat_weights(), inputs)
        return _function("network", (WO,), self.model.encoding.decode(SYMBOLIC, outputs, 1.0, scatterer.gains))

    def functions(self) -> Split:
        """Integrators nearly always want every component, so `prepare` works ahead only for that selection."""
        scatterer = self._scatterer()
        albedo = [a + b for a, b in zip(scatterer.albedo, scatterer.delta_weight("mirror"), strict=True)]
        rare = [
            _function("albedo", (), albedo),
            _function("null_transmission", (), scatterer.delta_weight("null")),
            *(function for mask in self.selections[:-1] for function in self._selection(mask)),
        ]
        frequent = [self._network(), *(function for mask in self.selections[-1:] for function in self._selection(mask))]
        return split(frequent, fixed=(WI, self.point), rare=rare)
