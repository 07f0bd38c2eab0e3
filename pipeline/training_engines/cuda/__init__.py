"""The engines for NVIDIA GPUs. Everything but the CUDA graph itself also runs on a CPU, where it is tested.

| file          | job                                                                    |
|---------------|------------------------------------------------------------------------|
| replay.py     | what both engines share: a step that is replayed as a CUDA graph       |
| compiled.py   | `engine=compiled`                                                      |
| fused.py      | `engine=fused`, which launches the Triton kernels of the next three    |
| kernels.py    | forward and backward, to partial gradients; losses.py has their losses |
| reduction.py  | the sum of those partial gradients, and Adam                           |
| soap.py       | SOAP                                                                   |
| self_check.py | comparing the fused engine with the eager one, on the user's own card  |
"""
