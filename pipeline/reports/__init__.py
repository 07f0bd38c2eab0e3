"""Tables and plots that compare the runs of a sweep."""
