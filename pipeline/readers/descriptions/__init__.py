"""The readers of Mitsuba's own descriptions of a material: dictionaries, XML, YAML and JSON."""
