"""The fused CPU engine: whole runs of steps in one native call, compiled by Numba.

| here          | its plain PyTorch twin   |
|---------------|--------------------------|
| layers.py     | model/graph.py, autograd |
| losses.py     | engines/losses.py        |
| optimizers.py | engines/optimizers.py    |
| steps.py      | engines/eager.py         |
"""
