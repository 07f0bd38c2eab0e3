"""Opening a finished run again, to evaluate it or to render it."""
