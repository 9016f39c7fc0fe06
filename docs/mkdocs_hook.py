"""A hook for MkDocs. It gives the site the repository's layout, so that the same links work in both."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parent.parent
_PUBLISHED = ("*.md", "LICENSE", "docs/**/*.md", "docs/images/*.png", "docs/*.css", "examples/*.md", "examples/*.py")


def on_files(files: Files, config: Any) -> Files:
    for file in list(files):
        if file.src_dir == config.docs_dir:
            files.remove(file)
    for pattern in _PUBLISHED:
        for path in ROOT.glob(pattern):
            files.append(File(str(path.relative_to(ROOT)), str(ROOT), config.site_dir, config.use_directory_urls))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """The tests tell ``output`` blocks from others. To the site they are plain text."""
    return re.sub(r"^```output.*$", "```text", markdown, flags=re.MULTILINE)
