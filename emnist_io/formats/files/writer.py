"""Write a file per sample. The names are sample numbers, so the order survives class folders."""

from pathlib import Path

from .. import manifest
from ..encoding import SUFFIX, encoded_samples
from ..parts import Content


def write(content: Content, folder: Path, encoding: str) -> None:
    digits, made = max(7, len(str(content.count))), set()
    for index, (data, label) in enumerate(encoded_samples(content, encoding)):
        # Folders are named by label, not by class: "A" and "a" are one name on macOS and Windows.
        where = "bof_" if encoding == "csv" else f"{label:02d}/" if content.labelled else ""
        if where.endswith("/") and where not in made:
            (folder / where).mkdir()
            made.add(where)
        with open(f"{folder}/{where}{index:0{digits}d}.{SUFFIX[encoding]}", "wb") as file:
            file.write(data)
    manifest.write(folder, "files", content, encoding=encoding, labelled=content.labelled, dtype=content.dtype.name)
