"""Finds the characters in a picture of paper, and makes each look like one of EMNIST's.

``ink`` is an array that says how far each pixel stands out from the paper, in 0..1. A piece is a connected area of ink,
a mark is one or more pieces that belong together, and a speck is a mark that is dirt and not writing. The ruling is the
printed lines of lined or squared paper.
"""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter, ImageOps
from scipy import ndimage

_PIXELS = 1 << 20  # A larger picture is reduced to this many.
_FAINTEST = 0.1  # the least contrast with the paper that counts as ink
_MOST_TILT = 0.12  # the steepest slope at which ruling is found
_BOX = 24 / 28  # the share of the image's side that an EMNIST character fills: all but a border of two pixels
_STROKE = 0.11  # the width of EMNIST's strokes, as a share of a character's height


@dataclass
class _Mark:
    """Connected pieces of ink that belong together, and the box around them."""

    pieces: list[int]
    top: int
    bottom: int
    left: int
    right: int
    area: int
    touches_edge: bool

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def width(self) -> int:
        return self.right - self.left

    def gaps(self, other: "_Mark") -> tuple[int, int]:
        """The distances between the two marks' boxes, down and across. An overlap is a negative distance."""
        down = max(self.top, other.top) - min(self.bottom, other.bottom)
        return down, max(self.left, other.left) - min(self.right, other.right)

    def add(self, other: "_Mark") -> None:
        self.pieces, self.area = self.pieces + other.pieces, self.area + other.area
        self.top, self.bottom = min(self.top, other.top), max(self.bottom, other.bottom)
        self.left, self.right = min(self.left, other.left), max(self.right, other.right)


@dataclass(frozen=True)
class Character:
    """One character that was found: an image for the model, and where in the picture it came from."""

    image: np.ndarray  # (H, W), light on dark, in 0..1
    box: tuple[int, ...]  # left, top, right and bottom, in the upright picture


def _has_dark_ink(gray: np.ndarray) -> bool:
    """Whether the writing is darker than the paper.

    The paper's brightness is taken from a median over each pixel's surroundings. Writing is what differs most from it.
    """
    size = [24 * side // min(gray.shape) for side in gray.shape[::-1]]
    small = np.array(Image.fromarray(gray).resize((size[0], size[1]), Image.Resampling.BOX))
    paper = ndimage.median_filter(small, 15, mode="nearest")
    paper = np.array(Image.fromarray(paper).resize(gray.shape[::-1], Image.Resampling.BILINEAR))
    gray, stroke = ndimage.gaussian_filter(gray, 1).astype(np.float64), max(3, min(gray.shape) // 4)
    # Only what is thin counts, so that the edge of a sheet on a dark table does not.
    darker = np.minimum(paper, ndimage.gray_closing(gray, stroke, mode="nearest")) - gray
    lighter = gray - np.maximum(paper, ndimage.gray_opening(gray, stroke, mode="nearest"))
    return bool(np.sum(darker.clip(0) ** 3) > np.sum(lighter.clip(0) ** 3))


def _flattened(gray: np.ndarray) -> np.ndarray:
    """How far each pixel stands out from the paper, however that is lit, in 0..1."""
    gray, size = ndimage.gaussian_filter(gray, min(1.0, min(gray.shape) / 200)), max(3, min(gray.shape) // 2)
    is_dark = _has_dark_ink(gray)
    # A closing fills every stroke with the paper around it, and keeps slopes and the edges of large shadows.
    padded = np.pad(gray if is_dark else -gray, size, mode="edge")
    paper = np.abs(ndimage.gray_closing(padded, size)[size:-size, size:-size])
    ink = (paper - gray) / np.maximum(paper, 0.2) if is_dark else gray - paper
    return np.clip(ink - np.median(ink) * (np.median(ink) < _FAINTEST), 0, 1)


def _level_ruling(ink: np.ndarray) -> np.ndarray:
    """The strength of the lines that cross the whole picture from left to right, a little widened."""
    height, width = ink.shape
    reach = max(1, round(width / 300))
    wide, found = ndimage.maximum_filter1d(ink, 2 * reach + 1, axis=0), np.zeros_like(ink)
    wide = np.pad(wide, ((1, 1), (0, 0)), constant_values=2)  # Ink is at most 1, so 2 marks what is outside.
    rows, columns = np.arange(-width // 8, height + width // 8), np.linspace(0, width - 1, 48).astype(int)
    for slope in np.arange(-(steps := int(_MOST_TILT * width / 2 / reach)), steps + 1) * 2 * reach / width:
        shifts = np.round(slope * (np.arange(width) - width / 2)).astype(int)
        along = np.sort(wide[np.clip(rows[:, None] + shifts[columns] + 1, 0, height + 1), columns], axis=1)
        inside = (along < 2).sum(1)
        is_line = (along[:, 2] > _FAINTEST / 2) & (inside >= len(columns) // 4)
        for row, values, count in zip(rows[is_line], along[is_line], inside[is_line], strict=True):
            across = np.flatnonzero((row + shifts >= 0) & (row + shifts < height))
            down = row + shifts[across]
            found[down, across] = np.maximum(found[down, across], values[count // 3])
    return found


def _without_ruling(ink: np.ndarray) -> np.ndarray:
    level, upright = _level_ruling(ink), _level_ruling(np.ascontiguousarray(ink.T)).T
    kept = np.where(ink > 1.2 * np.maximum(level, upright) + _FAINTEST / 2, ink, 0)
    kept = np.where((level > 0) | (upright > 0), kept, ink)
    if kept.max() < _FAINTEST and min(ink.shape) < 64:
        return ink  # A stroke that touches both edges of a tight crop is no ruling.
    for axis, ruling in enumerate((level, upright)):
        if ruling.any():  # Mend the strokes that cross a line.
            runs = ndimage.label(np.take(ruling > 0, ruling.shape[1 - axis] // 2, 1 - axis))[0]
            size = 3 + int(np.bincount(runs, minlength=2)[1:].max())
            bridged = ndimage.gray_closing(kept, (size, 1) if axis == 0 else (1, size))
            kept = np.where(ruling > 0, np.minimum(bridged, ink), kept)
    return kept


def _is_speck(mark: _Mark, side: int) -> bool:
    extent = max(mark.height, mark.width)
    is_blot = extent < 0.08 * side and mark.area > 0.55 * extent**2
    is_sliver = mark.area < 2.5 * extent and (mark.width > 6 * mark.height or mark.touches_edge)  # of a ruled line
    return extent < min(16, max(0.06 * side, min(8, side / 4))) or is_blot or (is_sliver and side > 64)


def _marks(ink: np.ndarray) -> tuple[np.ndarray, list[_Mark], float]:
    """Finds the pieces of ink. Returns each pixel's piece number, a mark for each piece, and the pen's strength."""
    pen, marks, numbers = float(ink.max()), list[_Mark](), np.zeros(ink.shape, np.int32)
    # The darkest pixel may be a speck. So a first round finds the pen's strength, which sets the second's threshold.
    for share in (0.25, 0.4):
        numbers, _ = ndimage.label(ink > max(_FAINTEST, share * pen), np.ones((3, 3)))
        areas, boxes = np.bincount(numbers.reshape(-1)).tolist(), ndimage.find_objects(numbers)
        at_edge = set(np.concatenate([numbers[0], numbers[-1], numbers[:, 0], numbers[:, -1]]).tolist())
        marks = [
            _Mark([n], y.start, y.stop, x.start, x.stop, areas[n], n in at_edge) for n, (y, x) in enumerate(boxes, 1)
        ]
        if not (strokes := [mark for mark in marks if not _is_speck(mark, min(ink.shape))]):
            return numbers, [], pen
        pen = float(np.percentile(ink[numbers == max(strokes, key=lambda mark: mark.area).pieces[0]], 90))
    return numbers, marks, pen


def _are_one(first: _Mark, second: _Mark, size: int) -> bool:
    """Whether two large marks are parts of one character. ``size`` is the height of the picture's tallest writing."""
    down, across = first.gaps(second)
    if down > 0.15 * size:
        return False
    is_narrow = max(first.right, second.right) - min(first.left, second.left) < 1.2 * size
    return -across > 0.4 * min(first.width, second.width) or (across < 0.08 * size and is_narrow)


def _grouped(marks: list[_Mark], side: int) -> list[_Mark]:
    """A mark for each character. A small piece, such as the dot of an i, joins a character nearby or is dropped."""
    strokes = [mark for mark in marks if not _is_speck(mark, side)]
    size, heaviest = max(mark.height for mark in strokes), max(mark.area for mark in strokes)
    size = max(size, max(mark.width for mark in strokes) // 4)
    large = [mark for mark in strokes if mark.height >= 0.45 * size and mark.area > heaviest / 12] or strokes[:1]
    taken, found = {mark.pieces[0] for mark in large}, list[_Mark]()
    for mark in sorted(large, key=lambda mark: mark.left):
        if other := next((each for each in found if _are_one(each, mark, size)), None):
            other.add(mark)
        else:
            found.append(mark)
    for mark in (mark for mark in marks if mark.pieces[0] not in taken and mark.area > heaviest / 40):
        nearest = min(found, key=lambda each: np.hypot(*np.maximum(each.gaps(mark), 0)))
        down, across = nearest.gaps(mark)
        is_dot = (
            mark.bottom <= nearest.top and down < 0.6 * size and across < 0.15 * size and nearest.width < 0.6 * size
        )
        if (is_dot and mark.area > nearest.area / 16) or (
            max(down, across) < 0.2 * size and mark.area > nearest.area / 10
        ):
            nearest.add(mark)
    return found


def _in_lines(marks: list[_Mark]) -> list[list[_Mark]]:
    lines: list[list[_Mark]] = []
    for mark in sorted(marks, key=lambda mark: mark.left):
        if line := min((x for x in lines if x[-1].gaps(mark)[0] < 0), key=lambda x: x[-1].gaps(mark)[0], default=None):
            line.append(mark)
        else:
            lines.append([mark])
    return sorted(lines, key=lambda line: line[0].top)


def _thickened(glyph: Image.Image) -> Image.Image:
    """A fine pen would fade to nothing at 28 pixels, so it is widened towards EMNIST's strokes."""
    ink = np.asarray(glyph) > 127
    outline = np.count_nonzero(np.diff(ink, axis=0)) + np.count_nonzero(np.diff(ink, axis=1))
    grow = round((_STROKE * max(glyph.size) - 2.5 * ink.sum() / max(1, outline)) / 2)
    return glyph if grow < 1 else ImageOps.expand(glyph, grow).filter(ImageFilter.MaxFilter(2 * grow + 1))


def _contained(glyph: Image.Image, width: int, height: int) -> Image.Image:
    scale = min(width / glyph.width, height / glyph.height)
    return glyph.resize((max(1, round(glyph.width * scale)), max(1, round(glyph.height * scale))))


def _like_emnist(ink: np.ndarray, height: int, width: int) -> np.ndarray:
    """One character, cropped, centered and scaled as EMNIST's are. ``ink`` is 1 where the pen is at full strength."""
    glyph = Image.fromarray((np.clip((ink - 0.25) / 0.5, 0, 1) * 255).astype(np.uint8))
    glyph = _thickened(ImageOps.expand(_contained(glyph.crop(glyph.getbbox()), 112, 112), 1))
    glyph = _contained(glyph, round(4 * width * _BOX) - 4, round(4 * height * _BOX) - 4)
    page = Image.new("L", (4 * width, 4 * height))
    page.paste(glyph, ((page.width - glyph.width) // 2, (page.height - glyph.height) // 2))
    return np.array(page.filter(ImageFilter.GaussianBlur(1.5)).reduce(4), np.float32) / 255


def _as_a_sample(gray: np.ndarray) -> np.ndarray | None:
    """The ink of a picture of the model's own size. None unless the writing fills it, as in the training data."""
    paper = np.median(np.concatenate([gray[0], gray[-1], gray[:, 0], gray[:, -1]]))
    ink = np.clip(paper - gray if paper - gray.min() > gray.max() - paper else gray - paper, 0, None)
    if ink.max() < 1 / 16 or max(np.ptp(np.nonzero(ink > 0.1 * ink.max()), axis=1) / ink.shape) <= 0.6:
        return None
    return ink / ink.max()


def find_characters(picture: Image.Image, height: int, width: int) -> list[list[Character]]:
    """The picture's characters as images of ``height`` x ``width``, in a list for each line of writing.

    Lines go from top to bottom, and characters from left to right. An empty picture has no lines.
    """
    gray, scale = picture.convert("L"), max(1.0, (picture.width * picture.height / _PIXELS) ** 0.5)
    if gray.size == (width, height) and (sample := _as_a_sample(np.array(gray, np.float32) / 255)) is not None:
        return [[Character(sample, (0, 0, width, height))]]
    size = max(1, round(gray.width / scale)), max(1, round(gray.height / scale))
    if min(size) < 4:
        return []
    ink = _without_ruling(_flattened(np.array(gray.resize(size), np.float32) / 255))
    numbers, marks, pen = _marks(ink)

    def character(mark: _Mark) -> Character:
        box = np.s_[max(0, mark.top - 2) : mark.bottom + 2, max(0, mark.left - 2) : mark.right + 2]
        own = ndimage.binary_dilation(np.isin(numbers[box], mark.pieces), iterations=2) * ink[box]
        corners = tuple(round(each * scale) for each in (mark.left, mark.top, mark.right, mark.bottom))
        return Character(_like_emnist(own / min(pen, own.max()), height, width), corners)

    return [list(map(character, line)) for line in _in_lines(_grouped(marks, min(size)))] if marks else []
