# @package _global_
# The defaults, under a name, for a sweep beside the published methods: -m experiment=ours,nbrdf,neumip,nvidia
applies_to: null
