"""A small builder that writes LLVM IR with Python's operators.

Nothing here computes. A `Value` stands for a number that the kernel will have when it runs, and each operation on it
adds an instruction to the `Code` that is being written. This writes a function that doubles `count` vectors in place:

    code = Code()

    def double(address: Value, count: Value) -> None:
        numbers = Matrix(address, pitch=LANES)
        for row in code.range(count):
            numbers.at(row).store(numbers.at(row).vector() * 2)

    code.define("double", [POINTER, INT], double)
    library = NativeLibrary(code.source(), code.source)
    library.function("double", 2)(array.ctypes.data, len(array) // LANES)

Keep the two times apart as you read:

| decided now, while the kernel is written      | decided later, while it runs              |
|-----------------------------------------------|-------------------------------------------|
| an `int`, such as a layer's width             | a `Value`, such as the batch size         |
| `for i in range(3)` writes its body 3 times   | `for i in code.range(n)` writes a loop    |
| `if is_soap:` writes its body or leaves it out| `with code.if_(is_due):` writes a branch  |
"""

from pipeline.training_engines.cpu.ir.code import Code, Loop
from pipeline.training_engines.cpu.ir.matrix import Matrix
from pipeline.training_engines.cpu.ir.value import BOOL, DOUBLE, FLOAT, INT, INT32, POINTER, Index, Value

__all__ = ["BOOL", "DOUBLE", "FLOAT", "INT", "INT32", "POINTER", "Code", "Index", "Loop", "Matrix", "Value"]
