type: file
path: null # Mitsuba .xml, a Mitsuba dictionary in .yaml or .json, RGL .bsdf, MERL .binary, or a table in .npz or .csv
id: null # which <bsdf> of an XML file that has several
parameters: {} # values for an XML file's $names: +bsdf.parameters.roughness=0.2
