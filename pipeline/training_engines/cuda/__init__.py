"""The engines for NVIDIA GPUs. Everything but the CUDA graph itself also runs on a CPU, where it is tested.

| file          | job                                                                    |
|---------------|------------------------------------------------------------------------|
| replay.py     | a step that is replayed as a CUDA graph, here and in ../compiled.py    |
| fused.py      | `engine=fused`, which launches the Triton kernels of the next three    |
| kernels.py    | forward and backward, to partial gradients; losses.py has their losses |
| reduction.py  | the sum of those partial gradients, and Adam                           |
| soap.py       | SOAP                                                                   |
| self_check.py | comparing the fused engine with the eager one, on the user's own card  |
"""
