"""Finds the single-sided faces through which the camera looks at something else.

Such a face is a room's near wall, or the near half of a toon outline. A viewer never draws it, so it does not darken
what is behind it. In a path tracer its front would still keep the sky out, and throw a lamp's light back.

So it neither shades nor reflects while its back is to the camera. Neither a ray nor a lamp sees the back of any
single-sided face.
"""

from collections.abc import Collection, Sequence

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.runtime import choose_render_variant, llvm_problem, using_variant
from pipeline.scenes.gltf_meshes import Primitive

MAX_TRIANGLES = 2**22  # that are examined. Past this, the largest meshes are left as they are.
GAP = 1e-5  # of the scene's size. Faces that are closer than this are the two sides of one sheet.
# The points of a triangle that are tried, as weights of its corners: its centre, and halfway to each corner and side.
TRIED = np.vstack([np.full(3, 1 / 3), (1 + 3 * np.eye(3)) / 6, (5 - 3 * np.eye(3)) / 12]).astype(np.float32)


def _corners(part: Primitive) -> np.ndarray:
    """Return the triangles [N·T, 3 corners, 3] in the world. A mirrored copy keeps its front."""
    corners = part.in_world(part.mesh.positions)[:, part.mesh.triangles]
    is_mirrored = np.linalg.det(part.to_world[:, :3, :3]) < 0
    corners[is_mirrored] = corners[is_mirrored, :, ::-1]
    return corners.reshape(-1, 3, 3)


def _scene_of(corners: np.ndarray) -> "mi.Scene":
    mesh = mi.Mesh("drawn", 3 * len(corners), len(corners))
    buffers = mi.traverse(mesh)
    buffers["vertex_positions"] = mi.Float(corners.ravel())
    buffers["faces"] = dr.arange(mi.UInt32, 3 * len(corners))
    buffers.update()
    return mi.load_dict({"type": "scene", "mesh": mesh})


def _is_in_the_way(culled: np.ndarray, drawn: np.ndarray, eye: np.ndarray) -> np.ndarray:
    """Tell for each culled triangle whether, at some point of it, a drawn one is behind it and none is before it."""
    scene = _scene_of(drawn)
    found = np.zeros(len(culled), bool)
    for weights in TRIED:
        point = mi.Point3f((weights @ culled).T)
        to_eye = mi.Vector3f(eye[:3].tolist()) - point * float(eye[3])
        away = mi.Ray3f(point - GAP * dr.normalize(to_eye), -dr.normalize(to_eye))
        towards = mi.Ray3f(away.o, -away.d)
        if eye[3]:
            towards.maxt = dr.norm(to_eye)
        found |= np.array(scene.ray_test(away) & ~scene.ray_test(towards))
    return found


def looked_through(
    parts: Sequence[Primitive], single_sided: Collection[int | None], eye: np.ndarray
) -> list[np.ndarray]:
    """Return, for each part, which of its mesh's triangles [T] the camera looks through in some copy.

    `single_sided` has the materials whose backs are culled.
    `eye` is the camera's place as (x, y, z, 1). An orthographic camera is infinitely far away, towards (x, y, z, 0).
    """
    found = [np.zeros(len(part.mesh.triangles), bool) for part in parts]
    sizes = np.array([len(part.to_world) * len(part.mesh.triangles) for part in parts])
    examined = np.argsort(sizes, kind="stable")[np.sort(sizes).cumsum() <= MAX_TRIANGLES]
    is_single_sided = [parts[index].material in single_sided for index in examined]
    if not any(is_single_sided):
        return found

    # Shrink the scene to a size of 1 about the origin, where single precision is best.
    corners = np.vstack([_corners(parts[index]) for index in examined])
    low = corners.min(axis=(0, 1))
    size = float(np.linalg.norm(corners.max(axis=(0, 1)) - low)) or 1.0
    corners = ((corners - low) / size).astype(np.float32)
    eye = np.array([*(eye[:3] - low * eye[3]) / size, eye[3]])

    first, second, third = corners.swapaxes(0, 1)
    is_culled = np.sum(np.cross(second - first, third - first) * (eye[:3] - first * eye[3]), axis=1) < 0
    is_culled &= np.repeat(is_single_sided, sizes[examined])
    if is_culled.all() or not is_culled.any():
        return found

    is_through = np.zeros(len(corners), bool)
    with using_variant(choose_render_variant("auto" if llvm_problem() else "llvm_ad_rgb", torch_has_cuda=True)):
        is_through[is_culled] = _is_in_the_way(corners[is_culled], corners[~is_culled], eye)
    for index, of_copies in zip(examined, np.split(is_through, sizes[examined].cumsum()[:-1]), strict=True):
        found[index][:] = of_copies.reshape(-1, len(found[index])).any(axis=0)
    return found
