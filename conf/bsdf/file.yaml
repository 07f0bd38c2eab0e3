type: file
path: null # Mitsuba .xml, a Mitsuba dictionary in .yaml or .json, RGL .bsdf, or MERL .binary
id: null # which <bsdf> of an XML file that has several
parameters: {} # values for an XML file's $names: +bsdf.parameters.roughness=0.2
