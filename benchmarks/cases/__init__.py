"""The cases. Each is a function of the ``Stores`` that yields the rows of one table."""
