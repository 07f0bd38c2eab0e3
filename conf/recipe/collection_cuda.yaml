# On top of cuda.yaml, for a collection.
steps: 28000
