"""How good a fit is: its metrics, a verdict on them, plots and renders."""
