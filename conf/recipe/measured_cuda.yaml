# On top of cuda.yaml, for a measured material. Its sharp peaks need the CPU's number of steps, whatever their size.
steps: 24000
