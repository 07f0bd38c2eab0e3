"""Labels for the plots' logarithmic axes."""

from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter


def plain_log_ticks(axis: Axis, as_percent: bool = False) -> None:
    """Matplotlib's own labels, such as 3×10⁻², run into each other on a short logarithmic axis."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if high > 50 * low else (1, 2, 5) if high > 5 * low else "all"))
    axis.set_major_formatter(FuncFormatter(lambda x, _: f"{100 * x:.3g}%" if as_percent else f"{x:.3g}"))
    axis.set_minor_formatter(NullFormatter())
