"""An object in a known scene, whose material is known only by photographs."""
