"""The `layered` plugin: light that wanders through a coat, a slab and a base.

The layers are taken to be so thin that light leaves where it entered. A walk then needs only a depth and a direction,
and so is called position-free (Guo, Hašan and Zhao 2018).
"""
