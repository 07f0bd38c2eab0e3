# @package _global_
# Scores the weights that NBRDF's authors published, without training. Add init=FILE.h5, or init=FOLDER for the file
# that is named as the material is.
applies_to: [uniform]
steps: 0
