"""The stand-in of a uniform material that no standard one comes close to.

Such a fit drives parameters to extremes, where renderers differ most. It is seen wherever the network is not, so it is
fitted again to look right both by glTF's formulas and in a path tracer such as Blender's.
"""

import numpy as np

from pipeline.gltf_export.fitting import Solution, descend, ranked
from pipeline.gltf_export.principled import PrincipledMaterial
from pipeline.gltf_export.shading import Shader, Values
from pipeline.gltf_export.trials import Trial
from pipeline.gltf_export.unknowns import UNKNOWNS
from pipeline.references.gltf.material import GltfMaterial

VIEWERS = {GltfMaterial: 0.15, PrincipledMaterial: 0.85}  # Few engines follow the formulas to the letter.
RANDOM_STARTS = 32  # The error has many shallow minima.
FINALISTS = 4
LEAST_GAIN = 0.03  # in dB, for which an extension stays
# The extensions that all starts have, with the values at which each does nothing.
NEUTRAL = (
    {"iridescence": 0.0, "film_thickness": 0.3, "film_ior": 1.5},
    {"sheen_colour": 0.0, "sheen_roughness": 0.6},
    {"coat": 0.0, "coat_roughness": 0.1},
    {"specular": 1.0, "specular_colour": 1.0, "ior": 1.5},
)
# The range from which each unknown is drawn for a random start.
DRAWN = {"metallic": (0, 1), "roughness": (0.05, 0.7), "specular": (0.05, 1), "specular_colour": (0.3, 3)}
DRAWN |= {"ior": (1.1, 2), "coat": (0, 1), "coat_roughness": (0.03, 0.5), "sheen_colour": (0.1, 0.5)}
DRAWN |= {"sheen_roughness": (0.3, 1), "iridescence": (0, 0.5), "film_thickness": (0.1, 0.6)}


def _as_values(numbers: dict[str, float]) -> Values:
    return {name: np.full((1, UNKNOWNS[name].length), number) for name, number in numbers.items()}


def compromise(sketch: Trial, trial: Trial, closest: Solution) -> Values:
    """Return the unknowns [1, length] of an opaque material, given the closest by glTF's formulas.

    Many starts are scouted in the sketch, which is a far cheaper trial, and only the best go on.
    """
    shader = Shader(trial, viewers=VIEWERS)
    rng = np.random.default_rng(0)
    first = _as_values({name: x for extension in NEUTRAL for name, x in extension.items()}) | closest.unknowns
    drawn = [
        first | {name: rng.uniform(*ends, first[name].shape) for name, ends in DRAWN.items()}
        for _ in range(RANDOM_STARTS)
    ]
    scouted = ranked(Shader(sketch, viewers=VIEWERS), [first, *drawn], steps=14)
    winner = descend(shader, [solution.unknowns for solution in scouted[:FINALISTS]], steps=12)
    best = descend(shader, [winner.unknowns], steps=15)

    # Take away each extension that the others can make up for.
    unused: list[str] = []
    for extension in NEUTRAL:
        simpler = descend(shader, [best.unknowns | _as_values(extension)], steps=8, fixed=[*unused, *extension])
        if simpler.psnr > best.psnr - LEAST_GAIN:
            best = simpler
            unused += extension
    return {name: value for name, value in best.unknowns.items() if name not in unused}
