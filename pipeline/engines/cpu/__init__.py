"""The fused CPU engine: whole runs of steps in one native call, written as LLVM IR for the network's own shape.

| here          | its plain PyTorch twin   |
|---------------|--------------------------|
| layers.py     | model/graph.py, autograd |
| losses.py     | engines/losses.py        |
| optimizers.py | engines/optimizers.py    |
| steps.py      | engines/eager.py         |

Their Python runs once, and writes the kernel: ir.py has the numbers, loops and matrices that they write it with.
"""
