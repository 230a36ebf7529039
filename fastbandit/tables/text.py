"""A file's text."""

import json
import re
from pathlib import Path

_BINARY_SIGNATURES = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1", b"\x1f\x8b"


def read_text(path: Path) -> str:
    """A text file's content, in whichever usual encoding it was saved."""
    from bs4.dammit import UnicodeDammit  # noqa: PLC0415 - importing fastbandit must not load it

    content = path.read_bytes()
    if content.startswith(_BINARY_SIGNATURES):
        raise ValueError(f"{path} is a workbook or a compressed file; save it as CSV first")
    # The encodings are named because statistical detectors misread some short UTF-8 files.
    usual = [json.detect_encoding(content), "windows-1252"]
    decoded = UnicodeDammit(content, user_encodings=usual)
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding or ""
    is_usual = encoding.startswith(("utf", *usual)) and not decoded.contains_replacement_characters
    if content and ("\0" in text or not is_usual):
        raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    # Files that were joined each start with a byte order mark.
    return re.sub("\ufeff(?<![^\r\n\ufeff]\ufeff)", "", text).rstrip("\x1a")
