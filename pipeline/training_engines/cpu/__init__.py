"""The fused CPU engine, which takes a whole run of training steps in one native call.

A small network spends most of an eager step in PyTorch's overhead. So this package *writes a program* for the
network's own shape, in LLVM's intermediate representation (IR), and compiles it. We call that program the kernel.
Except for engine.py, the Python here runs once, before training, and never sees a sample.

Read the files in this order. docs/performance.md explains tiles, shards and SOAP.

| file            | job                                                    | its plain PyTorch twin   |
|-----------------|--------------------------------------------------------|--------------------------|
| ir/             | numbers, matrices and loops to write the kernel with   |                          |
| plan.py         | where everything lies in the kernel's memory           |                          |
| matmul.py       | the matrix product, copies and transposes              |                          |
| activations.py  | ReLU, SmeLU and their derivatives                      | model/graph.py           |
| layers.py       | the forward and the backward pass of a tile            | model/graph.py, autograd |
| output_layer.py | the same for the last layer, which has three outputs   | model/graph.py, autograd |
| formula_layer.py| the same for a head's last layer, with its own loss    | training_engines/formula.py       |
| losses.py       | the output activation, the losses, their derivatives   | training_engines/losses.py        |
| optimizers.py   | Adam and SOAP                                          | training_engines/optimizers.py    |
| steps.py        | a run of steps, divided among threads                  | training_engines/eager.py         |
| exchange.py     | copying the training state into the kernel and back    |                          |
| host.py         | this processor's vectors, and compiling for it         |                          |
| engine.py       | calling the kernel                                     |                          |
"""
