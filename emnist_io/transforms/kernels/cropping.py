"""The kernels that pick rows, columns and boxes."""

import numpy as np

from ...base.compiling import brief_kernel, inner_kernel, kernel
from ...base.vectors import copier

u64 = np.uint64

_copy_16 = copier(16)
_mirror_16 = copier(16, backwards=True)


@brief_kernel
def chain(first: np.ndarray, then: np.ndarray, out: np.ndarray) -> None:
    """Compose two selections of rows: ``out[i] = first[i][then[i]]``, in which an index of -1 stays -1.

    A selection that has only one list of indices holds for every image.
    """
    for image in range(len(out)):
        earlier = first[min(image, len(first) - 1)]
        later = then[min(image, len(then) - 1)]
        for index in range(len(later)):
            out[image, index] = earlier[u64(later[index])] if later[index] >= 0 else -1


@brief_kernel
def window(corners: np.ndarray, axis: int, length: int, out: np.ndarray) -> bool:
    """Write each image's indices from its corner on, with -1 outside ``length``. Returns whether there is a -1."""
    has_gaps = False
    for image in range(len(out)):
        start = corners[image, axis]
        has_gaps |= start < 0 or start + out.shape[1] > length
        for index in range(out.shape[1]):
            out[image, index] = start + index if 0 <= start + index < length else -1
    return has_gaps


@inner_kernel
def _longest_run(columns: np.ndarray) -> tuple[int, int, int]:
    """Return the start and the end of the longest run of consecutive indices, and its direction: 1 or -1.

    Runs shorter than 16, the width of a vector copy, do not count. Without a longer run, start and end are 0.
    """
    best_start = 0
    best_end = 0
    direction = 1
    run_start = 0
    for column in range(1, len(columns)):
        move = np.int64(columns[column]) - columns[column - 1]
        if abs(move) != 1 or min(columns[column], columns[column - 1]) < 0:
            run_start = column
        elif move != columns[run_start + 1] - columns[run_start]:
            run_start = column - 1
        elif column + 1 - run_start > max(best_end - best_start, 15):
            best_start = run_start
            best_end = column + 1
            direction = move
    return best_start, best_end, direction


@kernel
def gather(images: np.ndarray, rows: np.ndarray, columns: np.ndarray, fill: np.ndarray, out: np.ndarray) -> None:
    """Set ``out[i, c] = images[i, c][rows[i]][:, columns[i]]``, with ``fill[c]`` wherever a row or a column is -1."""
    count, channels, height, width = out.shape
    source = images.reshape(-1)
    target = out.reshape(-1)
    for image in range(count):
        source_rows = rows[min(image, len(rows) - 1)]
        source_columns = columns[min(image, len(columns) - 1)]
        # Crops and flips give runs of consecutive columns. The longest, from first to end, is copied in vectors.
        first, end, direction = _longest_run(source_columns)
        has_gaps = False
        has_other_columns = False
        for row in range(height):
            has_gaps |= source_rows[u64(row)] < 0
        for column in range(width):
            has_gaps |= source_columns[u64(column)] < 0
            has_other_columns |= (source_columns[u64(column)] >= 0) & ((column < first) | (column >= end))
        first_vector = np.int64(source_columns[first])  # the lowest source column of the run's first vector
        if direction < 0:
            first_vector -= 15
        for channel in range(channels):
            plane = image * channels + channel
            color = fill[channel]
            if has_gaps:
                for pixel in range(u64(height * width)):
                    target[u64(plane * height * width) + pixel] = color
            for row in range(height):
                source_row = source_rows[u64(row)]
                if source_row < 0:
                    continue
                source_start = (plane * images.shape[2] + source_row) * images.shape[3]
                target_start = (plane * height + row) * width
                for vector in range((end - first + 15) // 16):
                    done = min(16 * vector, end - first - 16)  # The last vector overlaps the one before it.
                    if direction == 1:
                        _copy_16(target, target_start + first + done, source, source_start + first_vector + done)
                    else:
                        _mirror_16(target, target_start + first + done, source, source_start + first_vector - done)
                if has_other_columns:
                    for other in range(width - (end - first)):
                        column = other if other < first else other + (end - first)
                        if source_columns[u64(column)] >= 0:
                            target[u64(target_start + column)] = source[u64(source_start + source_columns[u64(column)])]


@brief_kernel
def try_boxes(random: np.ndarray, sizes: np.ndarray, limits: np.ndarray, tall: bool, out: np.ndarray) -> None:
    """Write to ``out``, for each image, the first of ten random boxes that fits. If none fits, its row is left alone.

    ``random`` has 22 numbers in [0, 1) for each image: two for the position, and an area and a ratio for each attempt.
    ``sizes`` has each image's height and width, or one row for all.
    ``limits`` has the min and the max of the fraction of the area, and then of the logarithm of width over height. With
    ``tall`` that ratio is height over width, and a box must be smaller than the image, as erasing requires.
    """
    for image in range(len(random)):
        row = image if len(sizes) > 1 else 0
        height = sizes[row, 0]
        width = sizes[row, 1]
        for attempt in range(10):
            area = height * width * (limits[0] + (limits[1] - limits[0]) * random[image, 2 + 2 * attempt])
            ratio = np.exp(limits[2] + (limits[3] - limits[2]) * random[image, 3 + 2 * attempt])
            box_width = round(np.sqrt(area * ratio))
            box_height = round(np.sqrt(area / ratio))
            if tall:
                box_height, box_width = box_width, box_height
                fits = box_height < height and box_width < width
            else:
                fits = 0 < box_height <= height and 0 < box_width <= width
            if fits:
                out[image, 0] = int(random[image, 0] * (height - box_height + 1))
                out[image, 1] = int(random[image, 1] * (width - box_width + 1))
                out[image, 2] = box_height
                out[image, 3] = box_width
                break
