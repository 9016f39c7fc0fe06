"""Every decision about what other people's files mean: which array holds what, which axis is which, and the scale.

One rule holds throughout. A reading is taken only on evidence: an argument, the file's own metadata, a name, or values
that fit one reading alone. Otherwise ``choices.undecided`` lists the readings, each with the arguments that give it.
"""
