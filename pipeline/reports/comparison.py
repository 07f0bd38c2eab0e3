"""A sweep's groups as a grid of networks by materials. Errors compare only between fits of the same material."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.reports.runs import Group, label_of, short_value, values_at

MATERIAL_SETTINGS = ("bsdf", "vary", "sampling.uv")
HIGHER_IS_BETTER = ("psnr",)

Values = tuple[str, ...]  # of several settings


def describes_material(key: str) -> bool:
    return any(key == name or key.startswith((f"{name}.", f"{name}@")) for name in MATERIAL_SETTINGS)


def _material_of(group: Group) -> str:
    row = group.rows[0]
    return repr(
        [entry for entry in row.settings.items() if describes_material(entry[0]) and entry[0] not in row.choices]
    )


def _material_keys(groups: Sequence[Group], keys: list[str]) -> list[str]:
    if own := [key for key in keys if describes_material(key)]:
        return own
    # The user's own config group may set the material. Then each material has just one value of it.
    count = len({_material_of(group) for group in groups})
    if count < 2:
        return []
    return [key for key in keys if len({(_material_of(group), str(group.settings[key])) for group in groups}) == count]


@dataclass
class Comparison:
    """A "network" stands for all that was swept apart from the material and the seed, so also for a loss or a rate."""

    network_keys: list[str]
    material_keys: list[str]
    networks: dict[Values, list[str]]  # the labels of each row
    materials: dict[Values, str]  # the label of each column
    groups: dict[tuple[Values, Values], Group]  # by network and material. A job that failed leaves a gap

    @classmethod
    def of(cls, groups: Sequence[Group]) -> "Comparison":
        keys = list(groups[0].settings) if groups else []
        material_keys = _material_keys(groups, keys)
        network_keys = [key for key in keys if key not in material_keys]

        comparison = cls(network_keys, material_keys, networks={}, materials={}, groups={})
        for group in groups:
            labels = {key: short_value(key, value) for key, value in group.settings.items()}
            network = values_at(group.settings, network_keys)
            material = values_at(group.settings, material_keys)
            comparison.networks[network] = [labels[key] for key in network_keys]
            comparison.materials[material] = ", ".join(labels[key] for key in material_keys if labels[key])
            comparison.groups[network, material] = group
        return comparison

    @property
    def is_grid(self) -> bool:
        return len(self.networks) > 1 and len(self.materials) > 1

    def name_of(self, network: Values) -> str:
        """Return what a plot or a figure calls a network."""
        group = next(group for group in self.groups_of(network) if group)
        return label_of(group.rows[0], self.network_keys)

    def groups_of(self, network: Values) -> list[Group | None]:
        """One row of the grid."""
        return [self.groups.get((network, material)) for material in self.materials]

    def is_best(self, group: Group, metric: str) -> bool:
        """Whether no fit of the same material is better, and one is worse."""
        material = values_at(group.settings, self.material_keys)
        rivals = [self.groups[network, material] for network in self.networks if (network, material) in self.groups]
        means = {mean for rival in rivals if (mean := rival.mean(metric)) is not None}
        if len(means) < 2:
            return False
        return group.mean(metric) == (max(means) if metric in HIGHER_IS_BETTER else min(means))
