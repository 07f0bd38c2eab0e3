"""Small tiles of geometry, as Mitsuba's XML."""

from pathlib import Path

GREY = '<bsdf type="diffuse"><rgb name="reflectance" value="0.6"/></bsdf>'
RED = '<bsdf type="diffuse"><rgb name="reflectance" value="0.8, 0.1, 0.1"/></bsdf>'
SMALL_PATCH = {"model": {"width": 16, "depth": 2}, "texture": {"resolution": 32}, "batch_size": 1024, "steps": 800}


def sheet(x=(0, 1), y=(0, 1), z=0.0, bsdf=GREY):
    scale = f'<scale x="{(x[1] - x[0]) / 2}" y="{(y[1] - y[0]) / 2}"/>'
    place = f'<translate x="{sum(x) / 2}" y="{sum(y) / 2}" z="{z}"/>'
    return f'<shape type="rectangle"><transform name="to_world">{scale}{place}</transform>{bsdf}</shape>'


def ball(x, y, z, radius, bsdf=RED):
    centre = f'<point name="center" x="{x}" y="{y}" z="{z}"/>'
    return f'<shape type="sphere">{centre}<float name="radius" value="{radius}"/>{bsdf}</shape>'


def write_tile(path, *shapes):
    path = Path(path)
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'<scene version="3.0.0">{"".join(shapes)}</scene>')
    return {"type": "patch", "path": str(path)}


def ball_on_a_floor(folder):
    """The ball is off the middle in x and in y, so that any mirroring shows."""
    return write_tile(folder / "ball.xml", sheet(z=-0.2), ball(0.4, 0.3, 0, 0.2))
