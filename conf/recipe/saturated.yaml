# On top of measured.yaml, for a material that needs a wider gamut than sRGB. Its weakest channel is the difference of
# two brighter numbers. So the loss gives bright directions more weight, and the albedo is corrected at the end.
sampling: {exposure: 0.33}
calibrate: true
