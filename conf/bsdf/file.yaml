type: file
# The path is of Mitsuba .xml, MaterialX .mtlx, .gltf or .glb, a Mitsuba dictionary in .yaml or .json, RGL .bsdf, MERL
# .binary, NBRDF .h5, a table in .npz or .csv, a folder or zip of PBR maps, or a folder of material files.
path: null
id: null # which material of a file that has several; or which of a folder's texture sets or UDIM tiles
parameters: {} # values for an XML file's $names, or a MaterialX surface's inputs: +bsdf.parameters.roughness=0.2
# A folder of maps also takes roles, as in +bsdf.maps.roughness=FILE, and the keys of principled, as in +bsdf.clearcoat=1.
# With +bsdf.height=0.05, its height map displaces it into a patch, by up to that fraction of its width.
