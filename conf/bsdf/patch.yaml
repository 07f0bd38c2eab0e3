type: patch
path: null # a Mitsuba scene of one tile, which repeats with a period of 1 in x and y, about z = 0
parameters: {} # values for the file's $names: +bsdf.parameters.roughness=0.2
