"""Write a file per sample. The names are sample numbers, so the order survives class folders."""

from pathlib import Path

from ...table.field import IMAGE, LABEL
from .. import manifest
from ..content import Content
from ..encoding import encoded_samples, suffix_of


def write(content: Content, folder: Path, encoding: str) -> None:
    digits, made = max(7, len(str(content.count))), set()
    encodings = {IMAGE: encoding} | ({LABEL: "cls"} if content.labelled else {})
    for index, (data, *label) in enumerate(encoded_samples(content, encodings)):
        # Folders are named by label, not by class: "A" and "a" are one name on macOS and Windows.
        where = "bof_" if encoding == "csv" else f"{int(label[0]):02d}/" if label else ""
        if where.endswith("/") and where not in made:
            (folder / where).mkdir()
            made.add(where)
        with open(f"{folder}/{where}{index:0{digits}d}.{suffix_of(encoding)}", "wb") as file:
            file.write(data)
    manifest.write(folder, "files", content, encoding=encoding, labelled=content.labelled, dtype=content.dtype().name)
