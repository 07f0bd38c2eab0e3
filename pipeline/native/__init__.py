"""`to=mitsuba`: a compiled plugin, for the `mitsuba` command and the scalar variants."""
