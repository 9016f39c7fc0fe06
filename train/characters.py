"""Find the characters in an image of paper, and make each look like one of EMNIST's.

``ink`` is an array that says how far each pixel stands out from the paper, in 0..1. A piece is a connected area of ink,
a mark is one or more pieces that belong together, and a speck is a mark that is dirt and not writing. The ruling is the
printed lines of lined or squared paper.
"""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter, ImageOps
from scipy import ndimage

_PIXELS = 1 << 20  # A larger image is reduced to this many.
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
        """Return the distances between the two marks' boxes, down and across. An overlap is a negative distance."""
        down = max(self.top, other.top) - min(self.bottom, other.bottom)
        across = max(self.left, other.left) - min(self.right, other.right)
        return down, across

    def add(self, other: "_Mark") -> None:
        self.pieces = self.pieces + other.pieces
        self.area += other.area
        self.top = min(self.top, other.top)
        self.bottom = max(self.bottom, other.bottom)
        self.left = min(self.left, other.left)
        self.right = max(self.right, other.right)


@dataclass(frozen=True)
class Character:
    """One character that was found: an image for the model, and where in the input image it came from."""

    image: np.ndarray  # (H, W), light on dark, in 0..1
    box: tuple[int, ...]  # left, top, right and bottom, in the upright input image


def _has_dark_ink(gray: np.ndarray) -> bool:
    """Whether the writing is darker than the paper.

    The paper's brightness is taken from a median over each pixel's surroundings. Writing is what differs most from it.
    """
    size = [24 * side // min(gray.shape) for side in gray.shape[::-1]]
    small = np.array(Image.fromarray(gray).resize((size[0], size[1]), Image.Resampling.BOX))
    paper = ndimage.median_filter(small, 15, mode="nearest")
    paper = np.array(Image.fromarray(paper).resize(gray.shape[::-1], Image.Resampling.BILINEAR))
    stroke = max(3, min(gray.shape) // 4)
    gray = ndimage.gaussian_filter(gray, 1).astype(np.float64)
    # Only what is thin counts, so that the edge of a sheet on a dark table does not.
    darker = np.minimum(paper, ndimage.grey_closing(gray, stroke, mode="nearest")) - gray
    lighter = gray - np.maximum(paper, ndimage.grey_opening(gray, stroke, mode="nearest"))
    return bool(np.sum(darker.clip(0) ** 3) > np.sum(lighter.clip(0) ** 3))


def _flattened(gray: np.ndarray) -> np.ndarray:
    """Return how far each pixel stands out from the paper, however that is lit, in 0..1."""
    size = max(3, min(gray.shape) // 2)
    gray = ndimage.gaussian_filter(gray, min(1.0, min(gray.shape) / 200))
    is_dark = _has_dark_ink(gray)
    # A closing fills every stroke with the paper around it, and keeps slopes and the edges of large shadows.
    padded = np.pad(gray if is_dark else -gray, size, mode="edge")
    paper = np.abs(ndimage.grey_closing(padded, size)[size:-size, size:-size])
    if is_dark:
        ink = (paper - gray) / np.maximum(paper, 0.2)
    else:
        ink = gray - paper
    background = np.median(ink)
    if background < _FAINTEST:
        ink = ink - background
    return np.clip(ink, 0, 1)


def _level_ruling(ink: np.ndarray) -> np.ndarray:
    """Return the strength of the lines that cross the whole image from left to right, a little widened."""
    height, width = ink.shape
    reach = max(1, round(width / 300))
    wide = ndimage.maximum_filter1d(ink, 2 * reach + 1, axis=0)
    wide = np.pad(wide, ((1, 1), (0, 0)), constant_values=2)  # Ink is at most 1, so 2 marks what is outside.
    rows = np.arange(-width // 8, height + width // 8)
    columns = np.linspace(0, width - 1, 48).astype(int)
    steps = int(_MOST_TILT * width / 2 / reach)
    slopes = np.arange(-steps, steps + 1) * 2 * reach / width
    ruling = np.zeros_like(ink)
    for slope in slopes:
        shifts = np.round(slope * (np.arange(width) - width / 2)).astype(int)
        along = np.sort(wide[np.clip(rows[:, None] + shifts[columns] + 1, 0, height + 1), columns], axis=1)
        inside = (along < 2).sum(1)
        is_line = (along[:, 2] > _FAINTEST / 2) & (inside >= len(columns) // 4)
        for row, values, count in zip(rows[is_line], along[is_line], inside[is_line], strict=True):
            across = np.flatnonzero((row + shifts >= 0) & (row + shifts < height))
            down = row + shifts[across]
            ruling[down, across] = np.maximum(ruling[down, across], values[count // 3])
    return ruling


def _without_ruling(ink: np.ndarray) -> np.ndarray:
    level = _level_ruling(ink)
    upright = _level_ruling(np.ascontiguousarray(ink.T)).T
    kept = np.where(ink > 1.2 * np.maximum(level, upright) + _FAINTEST / 2, ink, 0)
    kept = np.where((level > 0) | (upright > 0), kept, ink)
    if kept.max() < _FAINTEST and min(ink.shape) < 64:
        return ink  # A stroke that touches both edges of a tight crop is no ruling.
    for axis, ruling in enumerate((level, upright)):
        if ruling.any():  # Mend the strokes that cross a line.
            runs = ndimage.label(np.take(ruling > 0, ruling.shape[1 - axis] // 2, 1 - axis))[0]
            size = 3 + int(np.bincount(runs, minlength=2)[1:].max())
            bridged = ndimage.grey_closing(kept, (size, 1) if axis == 0 else (1, size))
            kept = np.where(ruling > 0, np.minimum(bridged, ink), kept)
    return kept


def _is_speck(mark: _Mark, side: int) -> bool:
    extent = max(mark.height, mark.width)
    is_blot = extent < 0.08 * side and mark.area > 0.55 * extent**2
    is_sliver = mark.area < 2.5 * extent and (mark.width > 6 * mark.height or mark.touches_edge)  # of a ruled line
    is_tiny = extent < min(16, max(0.06 * side, min(8, side / 4)))
    return is_tiny or is_blot or (is_sliver and side > 64)


def _pieces(is_ink: np.ndarray) -> tuple[np.ndarray, list[_Mark]]:
    """Return each pixel's piece number, and a mark for each piece."""
    numbers, _ = ndimage.label(is_ink, np.ones((3, 3)))
    areas = np.bincount(numbers.reshape(-1)).tolist()
    at_edge = set(np.concatenate([numbers[0], numbers[-1], numbers[:, 0], numbers[:, -1]]).tolist())
    marks = []
    for number, (rows, columns) in enumerate(ndimage.find_objects(numbers), 1):
        box = (rows.start, rows.stop, columns.start, columns.stop)
        marks.append(_Mark([number], *box, areas[number], number in at_edge))
    return numbers, marks


def _marks(ink: np.ndarray) -> tuple[np.ndarray, list[_Mark], float]:
    """Find the pieces of ink. Return each pixel's piece number, a mark for each piece, and the pen's strength."""
    pen = float(ink.max())
    # The darkest pixel may be a speck. So a first round finds the pen's strength, which sets the second's threshold.
    for share in (0.25, 0.4):
        numbers, marks = _pieces(ink > max(_FAINTEST, share * pen))
        strokes = [mark for mark in marks if not _is_speck(mark, min(ink.shape))]
        if not strokes:
            return numbers, [], pen
        heaviest = max(strokes, key=lambda mark: mark.area)
        pen = float(np.percentile(ink[numbers == heaviest.pieces[0]], 90))
    return numbers, marks, pen


def _are_one(first: _Mark, second: _Mark, size: int) -> bool:
    """Whether two large marks are parts of one character. ``size`` is the height of the image's tallest writing."""
    down, across = first.gaps(second)
    if down > 0.15 * size:
        return False
    is_narrow = max(first.right, second.right) - min(first.left, second.left) < 1.2 * size
    return -across > 0.4 * min(first.width, second.width) or (across < 0.08 * size and is_narrow)


def _joined(large: list[_Mark], size: int) -> list[_Mark]:
    """Join the large marks that are parts of one character."""
    characters: list[_Mark] = []
    for mark in sorted(large, key=lambda mark: mark.left):
        for character in characters:
            if _are_one(character, mark, size):
                character.add(mark)
                break
        else:
            characters.append(mark)
    return characters


def _belongs_to(character: _Mark, small: _Mark, size: int) -> bool:
    """Whether a small mark is the dot above a narrow character, or a part that lies close to it."""
    down, across = character.gaps(small)
    is_above = small.bottom <= character.top and down < 0.6 * size and across < 0.15 * size
    is_dot = is_above and character.width < 0.6 * size and small.area > character.area / 16
    is_close = max(down, across) < 0.2 * size and small.area > character.area / 10
    return is_dot or is_close


def _grouped(marks: list[_Mark], side: int) -> list[_Mark]:
    """Return a mark for each character. A small piece, such as the dot of an i, joins one nearby or is dropped."""
    strokes = [mark for mark in marks if not _is_speck(mark, side)]
    tallest = max(mark.height for mark in strokes)
    widest = max(mark.width for mark in strokes)
    heaviest = max(mark.area for mark in strokes)
    size = max(tallest, widest // 4)
    large = [mark for mark in strokes if mark.height >= 0.45 * size and mark.area > heaviest / 12]
    if not large:
        large = strokes[:1]
    large_pieces = {mark.pieces[0] for mark in large}
    characters = _joined(large, size)
    for mark in marks:
        if mark.pieces[0] in large_pieces or mark.area <= heaviest / 40:
            continue
        nearest = min(characters, key=lambda character: np.hypot(*np.maximum(character.gaps(mark), 0)))
        if _belongs_to(nearest, mark, size):
            nearest.add(mark)
    return characters


def _in_lines(marks: list[_Mark]) -> list[list[_Mark]]:
    """Sort the marks into lines. Each joins the line whose last mark it overlaps most in height."""
    lines: list[list[_Mark]] = []
    for mark in sorted(marks, key=lambda mark: mark.left):
        gaps_down = [line[-1].gaps(mark)[0] for line in lines]
        if lines and min(gaps_down) < 0:
            lines[gaps_down.index(min(gaps_down))].append(mark)
        else:
            lines.append([mark])
    return sorted(lines, key=lambda line: line[0].top)


def _thickened(glyph: Image.Image) -> Image.Image:
    """Widen the strokes towards EMNIST's, as a fine pen would fade to nothing at 28 pixels."""
    ink = np.asarray(glyph) > 127
    outline = np.count_nonzero(np.diff(ink, axis=0)) + np.count_nonzero(np.diff(ink, axis=1))
    grow = round((_STROKE * max(glyph.size) - 2.5 * ink.sum() / max(1, outline)) / 2)
    if grow < 1:
        return glyph
    return ImageOps.expand(glyph, grow).filter(ImageFilter.MaxFilter(2 * grow + 1))


def _contained(glyph: Image.Image, width: int, height: int) -> Image.Image:
    scale = min(width / glyph.width, height / glyph.height)
    return glyph.resize((max(1, round(glyph.width * scale)), max(1, round(glyph.height * scale))))


def _like_emnist(ink: np.ndarray, height: int, width: int) -> np.ndarray:
    """Crop, center and scale one character as EMNIST's are. ``ink`` is 1 where the pen is at full strength."""
    glyph = Image.fromarray((np.clip((ink - 0.25) / 0.5, 0, 1) * 255).astype(np.uint8))
    glyph = _thickened(ImageOps.expand(_contained(glyph.crop(glyph.getbbox()), 112, 112), 1))
    glyph = _contained(glyph, round(4 * width * _BOX) - 4, round(4 * height * _BOX) - 4)
    page = Image.new("L", (4 * width, 4 * height))
    page.paste(glyph, ((page.width - glyph.width) // 2, (page.height - glyph.height) // 2))
    return np.array(page.filter(ImageFilter.GaussianBlur(1.5)).reduce(4), np.float32) / 255


def _as_a_sample(gray: np.ndarray) -> np.ndarray | None:
    """Return the ink of an image of the model's own size. None unless the writing fills it, as in the training data."""
    paper = np.median(np.concatenate([gray[0], gray[-1], gray[:, 0], gray[:, -1]]))
    is_dark = paper - gray.min() > gray.max() - paper
    ink = np.clip(paper - gray if is_dark else gray - paper, 0, None)
    if ink.max() < 1 / 16:
        return None
    extents = np.ptp(np.nonzero(ink > 0.1 * ink.max()), axis=1)
    if max(extents / ink.shape) <= 0.6:
        return None
    return ink / ink.max()


def find_characters(image: Image.Image, height: int, width: int) -> list[list[Character]]:
    """Return the image's characters at a size of ``height`` x ``width``, in a list for each line of writing.

    Lines go from top to bottom, and characters from left to right. An empty image has no lines.
    """
    gray = image.convert("L")
    if gray.size == (width, height):
        sample = _as_a_sample(np.array(gray, np.float32) / 255)
        if sample is not None:
            return [[Character(sample, (0, 0, width, height))]]
    scale = max(1.0, (image.width * image.height / _PIXELS) ** 0.5)
    size = (max(1, round(gray.width / scale)), max(1, round(gray.height / scale)))
    if min(size) < 4:
        return []
    ink = _without_ruling(_flattened(np.array(gray.resize(size), np.float32) / 255))
    numbers, marks, pen = _marks(ink)
    if not marks:
        return []

    def character(mark: _Mark) -> Character:
        box = np.s_[max(0, mark.top - 2) : mark.bottom + 2, max(0, mark.left - 2) : mark.right + 2]
        mark_ink = ndimage.binary_dilation(np.isin(numbers[box], mark.pieces), iterations=2) * ink[box]
        edges = tuple(round(edge * scale) for edge in (mark.left, mark.top, mark.right, mark.bottom))
        return Character(_like_emnist(mark_ink / min(pen, mark_ink.max()), height, width), edges)

    lines = _in_lines(_grouped(marks, min(size)))
    return [list(map(character, line)) for line in lines]
