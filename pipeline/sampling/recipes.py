"""Which files in conf/recipe/ hold the defaults for a material."""

from pipeline.sampling.source import Source
from pipeline.sampling.whole import Whole


def recipes_for(source: Source, variant: str) -> list[str]:
    """Return their names in the order in which they apply, so that the last one wins."""
    if not source.material.traits.is_smooth:
        return ["delta"]
    recipes = [source.recipe] if source.recipe else []
    if variant.startswith("cuda") and type(source) is Whole:
        recipes.append("cuda")
    return recipes
