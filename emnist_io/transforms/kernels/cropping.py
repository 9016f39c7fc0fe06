"""The loops that pick rows, columns and boxes."""

import numpy as np

from ...base.compiling import brief_kernel, inner_kernel, kernel
from ...base.vectors import copier

u64 = np.uint64

_copy_16, _mirror_16 = copier(16), copier(16, backwards=True)


@brief_kernel
def chain(first: np.ndarray, then: np.ndarray, out: np.ndarray) -> None:
    """Combines two choices of rows into one: ``out[i] = first[i][then[i]]``, in which an index of -1 stays -1.

    A choice that has only one list of indices holds for every image.
    """
    for image in range(len(out)):
        earlier, later = first[min(image, len(first) - 1)], then[min(image, len(then) - 1)]
        for place in range(len(later)):
            out[image, place] = earlier[u64(later[place])] if later[place] >= 0 else -1


@brief_kernel
def window(corners: np.ndarray, axis: int, length: int, out: np.ndarray) -> bool:
    """Writes each image's indices from its corner on, with -1 outside ``length``. Returns whether there is a -1."""
    has_gaps = False
    for image in range(len(out)):
        start = corners[image, axis]
        has_gaps |= start < 0 or start + out.shape[1] > length
        for place in range(out.shape[1]):
            out[image, place] = start + place if 0 <= start + place < length else -1
    return has_gaps


@inner_kernel
def _longest_run(columns: np.ndarray) -> tuple[int, int, int]:
    """The start and the end of the longest run of consecutive indices, and its direction: 1 or -1.

    Runs shorter than 16, the width of a vector copy, do not count. Without a longer run, start and end are 0.
    """
    first, end, step, begin = 0, 0, 1, 0
    for column in range(1, len(columns)):
        move = np.int64(columns[column]) - columns[column - 1]
        if abs(move) != 1 or min(columns[column], columns[column - 1]) < 0:
            begin = column
        elif move != columns[begin + 1] - columns[begin]:
            begin = column - 1
        elif column + 1 - begin > max(end - first, 15):
            first, end, step = begin, column + 1, move
    return first, end, step


@kernel
def gather(images: np.ndarray, rows: np.ndarray, columns: np.ndarray, fill: np.ndarray, out: np.ndarray) -> None:
    """``out[i, c] = images[i, c][rows[i]][:, columns[i]]``, with ``fill[c]`` wherever a row or a column is -1."""
    count, channels, height, width = out.shape
    source, target = images.reshape(-1), out.reshape(-1)
    for image in range(count):
        down, across = rows[min(image, len(rows) - 1)], columns[min(image, len(columns) - 1)]
        first, end, step = _longest_run(across)  # Crops and flips give such runs, which are copied in vectors.
        has_gaps = has_others = False
        for row in range(height):
            has_gaps |= down[u64(row)] < 0
        for column in range(width):
            has_gaps |= across[u64(column)] < 0
            has_others |= (across[u64(column)] >= 0) & ((column < first) | (column >= end))
        lowest = np.int64(across[first]) - 15 * (step < 0)
        for channel in range(channels):
            plane, color = image * channels + channel, fill[channel]
            for place in range(u64(height * width * has_gaps)):
                target[u64(plane * height * width) + place] = color
            for row in range(height):
                taken = down[u64(row)]
                if taken < 0:
                    continue
                start, to = (plane * images.shape[2] + taken) * images.shape[3], (plane * height + row) * width
                for piece in range((end - first + 15) // 16):
                    done = min(16 * piece, end - first - 16)
                    if step == 1:
                        _copy_16(target, to + first + done, source, start + lowest + done)
                    else:
                        _mirror_16(target, to + first + done, source, start + lowest - done)
                if has_others:
                    for other in range(width - (end - first)):
                        column = other if other < first else other + (end - first)
                        if across[u64(column)] >= 0:
                            target[u64(to + column)] = source[u64(start + across[u64(column)])]


@brief_kernel
def try_boxes(draws: np.ndarray, sizes: np.ndarray, limits: np.ndarray, tall: bool, out: np.ndarray) -> None:
    """For each image, writes to ``out`` the first of ten random boxes that fits. If none fits, its row is left alone.

    ``sizes`` has each image's height and width, or one row for all.
    ``limits`` has the least and the greatest share of the area, and then of the logarithm of width over height. With
    ``tall`` that ratio is height over width, and a box must be smaller than the image, as erasing requires.
    """
    for image in range(len(draws)):
        row = image if len(sizes) > 1 else 0
        height, width = sizes[row, 0], sizes[row, 1]
        for attempt in range(10):
            area = height * width * (limits[0] + (limits[1] - limits[0]) * draws[image, 2 + 2 * attempt])
            ratio = np.exp(limits[2] + (limits[3] - limits[2]) * draws[image, 3 + 2 * attempt])
            long, short = round(np.sqrt(area * ratio)), round(np.sqrt(area / ratio))
            high, wide = (long, short) if tall else (short, long)
            if (high < height and wide < width) if tall else (0 < high <= height and 0 < wide <= width):
                out[image, 0] = int(draws[image, 0] * (height - high + 1))
                out[image, 1] = int(draws[image, 1] * (width - wide + 1))
                out[image, 2], out[image, 3] = high, wide
                break
