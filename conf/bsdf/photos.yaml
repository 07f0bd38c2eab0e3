type: photos
path: null # a folder of photographs of a flat sample, with an .lp file or a capture.json; or an object's scene in .xml
id: null # in a scene, the BSDF to recover
parameters: {} # values for a scene's $names
# A flat sample also takes +bsdf.grey_card=[u,v] or +bsdf.lamp_strength=E, and +bsdf.held_out=N.
