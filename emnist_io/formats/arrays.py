"""Images that are an array or a tensor in memory."""

from ..table.column import UsersArray
from ..table.table import typed
from .parts import Convention, Options, Part
from .readings.axes import layout_of

NAME = "the array"  # which stands where a file's path would


def open_array(options: Options) -> Part:
    assert options.array is not None
    convention = Convention.of(NAME, options)
    layout = layout_of(NAME, options.array.shape[1:], options, convention)
    return Part(NAME, convention, images=typed(UsersArray(options.array)), layout=layout)
