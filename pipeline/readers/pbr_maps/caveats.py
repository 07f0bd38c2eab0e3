"""Warns of whatever a texture set holds that would change its look, and that the material does not get.

Maps of emission, translucency, coat, sheen, anisotropy and transmission give a warning unless they are black.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from pipeline.errors import PipelineError, listed
from pipeline.readers.pbr_maps.images import MapImage, is_close
from pipeline.readers.pbr_maps.kinds import ALPHA, BLUE, COLOR_ROLES, KINDS, RED, WHOLE
from pipeline.readers.pbr_maps.names import MapName
from pipeline.readers.pbr_maps.roles import ALPHA_HOSTS, Map, OpenImage
from pipeline.readers.pbr_maps.sets import TextureSet
from pipeline.readers.pbr_maps.specular import is_default_reflectance
from pipeline.readers.pbr_maps.texels import has_x_in_alpha, is_signed, stores_z


@dataclass(frozen=True)
class Audit:
    """Compares a folder's images with what was read from them."""

    names: list[MapName]
    texture_set: TextureSet
    maps: Mapping[str, Map]
    decided: Collection[str]  # the roles and keys that the user has set or switched off, which need no warning
    open_image: OpenImage

    @property
    def used_files(self) -> set[str]:
        return {entry.file for entry in self.maps.values()}

    def _is_open(self, role: str) -> bool:
        return role not in self.maps and role not in self.decided

    def _is_missed(self, name: MapName) -> bool:
        """Whether the material would be another with this map."""
        return any(map(self._is_open, name.roles)) or bool(KINDS[str(name.kind)].effect)

    def warnings(self) -> Iterator[str]:
        names_by_file = {name.file: name for name in self.names}
        for role, entry in self.maps.items():
            if role not in self.decided:
                yield from self._about_used(role, entry, names_by_file.get(entry.file))
        for file in sorted(self.used_files):
            yield from self._about_alpha(file)

        used_files = self.used_files
        for name in [*self.texture_set.own, *self.texture_set.shared]:
            if name.file not in used_files and (loss := self._loss_without(name)):
                yield f"{name.file} is not used, {loss}"

        strays = [
            name.file for name in self.texture_set.strays if name.file not in used_files and self._is_missed(name)
        ]
        if strays:
            yield (
                f"These maps are not used, since their names put them in another set or tile: {listed(strays)}. "
                "If one belongs to this material, give it its role, as in +bsdf.maps.roughness=FILE."
            )

    def _about_used(self, role: str, entry: Map, name: MapName | None) -> Iterator[str]:
        if name is None:  # it lies outside the folder, and the user has named it for another role
            return
        image = self.open_image(entry.file)
        kind = KINDS[name.kind] if name.kind else None
        if kind and kind.doubt:
            yield (
                f"{entry.file} is read as {role}, but its name may also mean {kind.doubt}. "
                f"Confirm it with +bsdf.maps.{role}=FILE, or leave it out with +bsdf.maps.{role}=none."
            )
        if role not in COLOR_ROLES and entry.channel != ALPHA and name.color_space == "srgb":
            yield (
                f"{entry.file} is named as sRGB, but {role} is no colour and is read as linear. "
                f"If the name is right, add +bsdf.maps.{role}.color_space=srgb."
            )
        for other_role, slot in name.roles.items():
            if other_role == "roughness" and slot.channel == ALPHA and self._is_open(other_role):
                yield f"{entry.file} should have smoothness in alpha, and has no alpha. Export it as PNG or TGA."

        if role == "normal" and not _looks_like_normals(image):
            yield (
                f"{entry.file} does not look like a tangent-space normal map: many of its normals point into the "
                "surface. Export it in tangent space, or leave it out with +bsdf.maps.normal=none."
            )

        is_single_number = role not in (*COLOR_ROLES, "normal") and name.roles.get(role, WHOLE).channel is None
        has_other_channels = not image.is_grey and not is_close(image.color_sample[:, 1:], 0)
        if is_single_number and entry.channel == RED and has_other_channels:
            yield (
                f"The channels of {entry.file} differ, and only red is read, as {role}. "
                f"If it packs several maps, choose with +bsdf.maps.{role}.channel=0, 1 or 2."
            )

    def _about_alpha(self, file: str) -> Iterator[str]:
        image = self.open_image(file)
        roles = [role for role, entry in self.maps.items() if entry.file == file]
        if not image.uses_alpha or any(self.maps[role].channel == ALPHA for role in roles):
            return
        if "normal" in roles and (image.channels == 2 or has_x_in_alpha(image)):
            return
        if any(set(ALPHA_HOSTS[role]) & set(roles) for role in ALPHA_HOSTS if role in self.decided):
            return
        if opacity := self.maps.get("opacity"):  # programs often repeat the cut-out in every map
            cut_out = self.open_image(opacity.file).sample[:, -1 if opacity.channel == ALPHA else RED]
            if np.abs(image.sample[:, -1] - cut_out).mean() < 0.05:
                return
        yield (
            f"The alpha channel of {file} is not used. "
            "To give it a role, add +bsdf.maps.ROLE.file=FILE +bsdf.maps.ROLE.channel=3."
        )

    def _loss_without(self, name: MapName) -> str | None:
        """The end of a sentence on what leaving this image out costs, or None if it costs nothing."""
        kind = KINDS[str(name.kind)]
        try:
            if kind.effect and kind.offered_role not in self.decided and not self.open_image(name.file).is_black:
                remedy = f" To use it, add +bsdf.maps.{kind.offered_role}=FILE." if kind.offered_role else ""
                return f"so the material lacks {kind.effect}.{remedy}"
            is_specular = name.kind == "specular_level" or "specular" in kind.roles
            if is_specular and self._is_open("specular") and not is_default_reflectance(self.open_image(name.file)):
                return (
                    "so all that is not metal reflects 4%. Set another level with +bsdf.specular=0.5, "
                    "or read it as a specular colour with +bsdf.maps.specular=FILE."
                )
        except PipelineError as error:
            return f"and cannot be checked: {error}"
        if name.kind == "height" and self._is_open("normal"):
            return (
                "and there is no normal map, so the material is flat. Displace it by that map with +bsdf.height=0.05."
            )
        is_unclear = bool(kind.doubt) or name.kind == "color_letter"
        if is_unclear and not set(kind.roles) & set(self.decided):
            return "since its name does not say clearly what it holds. Give it a role with +bsdf.maps.ROLE=FILE."
        if "roughness" in kind.roles and self._is_open("roughness"):
            return "since it has no alpha channel to take smoothness from. Export it as PNG or TGA."
        return None


def _looks_like_normals(image: MapImage) -> bool:
    """Whether its normals point out of the surface. They do by construction where z is not stored."""
    if not stores_z(image):
        return True
    sample = image.sample
    z = sample[:, BLUE] if is_signed(image) else 2 * sample[:, BLUE] - 1
    is_painted = np.abs(sample[:, :3]).max(axis=1) > 0.1  # an atlas is black between its islands
    return bool(np.mean(is_painted & (z < 0)) < 0.1)
