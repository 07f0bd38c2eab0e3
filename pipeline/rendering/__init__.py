"""Back into the renderer: the plugin, its lobes, and scenes. This package knows Mitsuba, and never PyTorch."""
