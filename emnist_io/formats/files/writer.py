"""Write a file per sample. The names are sample numbers, so the order survives class folders."""

from pathlib import Path

from ...table.field import IMAGE, LABEL
from .. import manifest
from ..content import Content
from ..encoding import encoded_samples, suffix_of


def write(content: Content, folder: Path, encoding: str) -> None:
    """Write each sample's image to a file in ``folder``, and then the manifest."""
    digits = max(7, len(str(content.count)))
    encodings = {IMAGE: encoding}
    if content.labeled:
        encodings[LABEL] = "cls"
    class_folders = set()
    for index, (data, *label) in enumerate(encoded_samples(content, encodings)):
        if encoding == "csv":
            prefix = "bof_"
        elif label:
            # Folders are named by label, not by class: "A" and "a" are one name on macOS and Windows.
            prefix = f"{int(label[0]):02d}/"
            if prefix not in class_folders:
                (folder / prefix).mkdir()
                class_folders.add(prefix)
        else:
            prefix = ""
        with open(f"{folder}/{prefix}{index:0{digits}d}.{suffix_of(encoding)}", "wb") as file:
            file.write(data)
    manifest.write(folder, "files", content, encoding=encoding, labelled=content.labeled, dtype=content.dtype().name)
