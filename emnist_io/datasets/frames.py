"""Any numeric array, as a dataset of its rows."""

from collections.abc import Mapping
from typing import Any

from ..base.errors import check_choice, data_error
from ..formats import frames
from ..formats.opening import SPECIAL, Contents, join, keys_of, on_offer, own_column
from ..plans.plan import names_in
from ..storage.paths import Paths, expand
from ..storage.remote.access import accessing
from ..table.column import RowNumbers
from ..table.field import IMAGE, INDEX, KEY, Field
from ..table.table import Table
from .base import CACHES, Fields, PlannedDataset, as_packing

_LARGE_FRAME = 1 << 20


def _open(paths: list[str], key: str | None, names: list[str]) -> Contents:
    own = [name for name in names if name != IMAGE and name not in SPECIAL]
    parts = [frames.open_part(path, key, with_frames=IMAGE in names or not own) for path in paths]
    stacks, counts = [part.images for part in parts if part.images], [part.count for part in parts]
    for path, (field, column) in zip(paths, stacks, strict=False):
        frames.check_alike(path, key, column, stacks[0][1])
        if field.dtype != stacks[0][0].dtype:
            raise data_error(path, key, f"has frames of {field.dtype}, but the first are {stacks[0][0].dtype}.")
    columns = {IMAGE: join(IMAGE, stacks, parts)} if stacks else {}
    for name in own:
        pieces = [own_column(part, name.removeprefix("/"), count) for part, count in zip(parts, counts, strict=True)]
        columns[name], counts = join(name, pieces, parts), [column.count for _, column in pieces]
    sizes = [count or 0 for count in counts]
    columns |= {INDEX: (SPECIAL[INDEX], RowNumbers(sum(sizes)))} | (
        {KEY: keys_of(parts, sizes)} if KEY in names else {}
    )
    return Contents(paths, "frames", Table.of(columns).only(names), first_count=sizes[0])


class FrameDataset(PlannedDataset):
    """The rows of an array in HDF5, .npy or a saved tensor, with values and dtype as stored.

    Args:
        path: A file or a URL, or a list or glob of them, read as one stack. An Eiger master file is one stack.
        key: Which array, where a file has more than one that could be meant.
        fields: By default a sample is a bare frame. Names give tuples, and a dict of names gives dicts: "image" is
            the frame, and the others are "__index__", "__key__" and the file's other arrays of the same length.
        cache: As for the image datasets, but "auto" leaves out frames of 1 MiB or more with chunks of their own.
        storage_options: For URLs, as in fsspec.
    """

    def __init__(
        self,
        path: Paths,
        key: str | None = None,
        *,
        fields: Fields = IMAGE,
        cache: str = "auto",
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        check_choice("cache", cache, CACHES)
        packing = as_packing(fields)
        with accessing(storage_options) as self._access:
            contents = _open(expand(path), key, names_in(packing))
        lead = contents.table.lead
        # A pass decodes each large frame once anyway, and filling fresh memory would halve its speed.
        if cache == "auto" and lead.row_bytes >= _LARGE_FRAME and lead.chunk_starts() is None:
            cache = "none"
        super().__init__(contents, cache, (), packing)

    def _offered(self) -> dict[str, Field]:
        with accessing(self._access):
            part = frames.open_part(self._contents.paths[0], None, with_frames=False)
            return on_offer(part, self._contents.first_count)

    def __repr__(self) -> str:
        table = self._plan.table
        what = f"frames of {field.shape} {field.dtype}" if (field := table.fields.get(IMAGE)) else "rows"
        return f"FrameDataset({self._contents.where}: {len(self):,} {what}; {table.lead.method}{self._others()})"
