"""A tile of fur, whose geometry is costly to render: thousands of curved hairs, between which light bounces often."""

from pathlib import Path

import numpy as np

from pipeline import spherical
from pipeline.files import write_atomically

HAIRS = 3000
CONTROL_POINTS = 6  # of each hair's B-spline
LENGTH = 0.2  # of the tile's width
ROOT_RADIUS = 0.0025
TIP_RADIUS = 0.001
FLOOR = -0.08
COMBED = (0.5, 0.2, 0.0)  # The hairs bend this way, give or take some.

SCENE = f"""<scene version="3.0.0">
  <shape type="bsplinecurve">
    <string name="filename" value="fibres.txt"/>
    <bsdf type="hair"><float name="eumelanin" value="0.3"/><float name="pheomelanin" value="0.4"/></bsdf>
  </shape>
  <shape type="rectangle">
    <transform name="to_world"><scale value="0.5"/><translate x="0.5" y="0.5" z="{FLOOR}"/></transform>
    <bsdf type="diffuse"><rgb name="reflectance" value="0.3, 0.2, 0.15"/></bsdf>
  </shape>
</scene>
"""


def write_fibres(folder: Path) -> dict[str, str]:
    """Write the tile into a folder, and return the material's setting."""
    rng = np.random.default_rng(0)
    roots = np.column_stack([rng.random((HAIRS, 2)), np.full(HAIRS, FLOOR)])
    growth = spherical.normalized(rng.normal((0, 0, 1), 0.2, (HAIRS, 3)))
    bend = rng.normal(COMBED, 0.2, (HAIRS, 3))

    # A B-spline runs from its second control point to its last but one.
    along = (np.arange(CONTROL_POINTS)[:, None] - 1) / (CONTROL_POINTS - 3)
    points = roots[:, None] + LENGTH * (along * growth[:, None] + along**2 / 2 * bend[:, None])
    radii = ROOT_RADIUS + (TIP_RADIUS - ROOT_RADIUS) * along

    # Mitsuba reads a line of x, y, z and the radius for each point, and an empty line between curves.
    hairs = (np.hstack([hair, radii]) for hair in points)
    text = "\n".join("".join(f"{x:.5f} {y:.5f} {z:.5f} {radius:.5f}\n" for x, y, z, radius in hair) for hair in hairs)
    write_atomically(folder / "fibres.txt", text.encode())
    write_atomically(folder / "fibres.xml", SCENE.encode())
    return {"type": "patch", "path": str(folder / "fibres.xml")}
