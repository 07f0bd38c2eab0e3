"""How good a fit is: metrics and figures."""
