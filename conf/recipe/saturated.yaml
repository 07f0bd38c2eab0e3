# On top of measured.yaml, for a material that needs a wider gamut than sRGB.
# Its weakest channel is the difference of two brighter numbers, so the loss gives bright directions more weight.
sampling: {exposure: 0.5}
