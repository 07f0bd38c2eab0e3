# On top of measured.yaml, for a material that needs a wider gamut than sRGB. Its weakest channel is the difference of
# two brighter numbers. So those must be more exact, and the loss gives bright directions more weight.
sampling: {exposure: 0.33}
steps: 36000
