type: file
path: null # Mitsuba .xml, a Mitsuba dictionary in .yaml or .json, RGL .bsdf, MERL .binary, NBRDF .h5, a table in .npz or .csv,
  # a folder or zip of PBR maps, or a folder of material files
id: null # which <bsdf> of an XML file that has several; or which of a folder's texture sets or UDIM tiles
parameters: {} # values for an XML file's $names: +bsdf.parameters.roughness=0.2
# A folder of maps also takes roles, as in +bsdf.maps.roughness=FILE, and the keys of principled, as in +bsdf.clearcoat=1.
