"""What the raw columns of a format mean.

``opening.open_schema`` is the way in. It takes the user's ``Options``, and gives a ``Schema``. In between, each file or
folder becomes a ``Part``, and one module answers each question:

    which images, which labels    arrays/, csv/, files/ and shards.py, by how the data is laid out
    labels= and masks=            given_labels.py, masks.py
    which axes                    axes.py
    which scale                   scale.py
    which classes                 classes.py

An answer needs evidence: an argument, the file's own metadata, a name, or values that fit one reading alone. Otherwise
``choices.undecided`` lists the readings, each with the arguments that give it.
"""
