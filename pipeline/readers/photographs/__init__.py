"""The readers of photographs."""
