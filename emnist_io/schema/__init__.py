"""What the columns that a format lists mean: which is the image, the label or a mask, and their layout and scale.

One rule holds throughout. A reading is taken only on evidence: an argument, the file's own metadata, a name, or values
that fit one reading alone. Otherwise ``choices.undecided`` lists the readings, each with the arguments that give it.
``opening.open_schema`` is the way in.
"""
