"""Fitting the lobes that a renderer needs beside the network: those for sampling, and the delta lobes."""
