"""Decoding of text files and parsing of numbers."""

import gzip
import math
import re
import zlib
from itertools import islice
from pathlib import Path

from .._utils import memory
from .._utils.errors import InputError, format_names

_NON_ASCII_WORD = re.compile(r"(?<![A-Za-z0-9])[A-Za-z0-9]*+[^\x00-\x7f][^\s,;|\"]*")


def read_text(path: Path, notes: list[str] | None = None, encoding: str | None = None) -> str:
    """Decode a file from `encoding` or, by default, from UTF-8, UTF-16 or Windows-1252. Every line ends in LF."""
    return decode_text(path.read_bytes(), notes, encoding)


def read_bytes(path: Path, bytes_per_character: int) -> bytes:
    """Return the contents of a file that may be compressed with gzip. Parsing will need `bytes_per_character`."""
    if not (contents := path.read_bytes()).startswith(b"\x1f\x8b"):
        return contents
    data = bytearray()
    try:
        with gzip.open(path) as file:
            while chunk := file.read(2**22):
                data += chunk
                memory.require_bytes(bytes_per_character * len(data), f"Reading {path}")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"The gzip data is truncated or corrupt ({error}). Copy or download it again.") from None
    return bytes(data)


def decode_text(data: bytes, notes: list[str] | None = None, encoding: str | None = None) -> str:
    """Decode `data` as `read_text` decodes a file."""
    if not encoding and data.isascii() and b"\0" not in data:  # the import takes longer than a small command
        return _normalize_line_ends(data.decode())
    from charset_normalizer import from_bytes

    # With its default sample, the library's language statistics decode a short UTF-8 table with "NFκB" as
    # Windows-1252. A sample of one character leaves only the test that each encoding is valid.
    encodings = [str(encoding).removesuffix("-sig")] if encoding else ["utf_8", "utf_16", "cp1252"]
    match = from_bytes(data, steps=1, chunk_size=1, threshold=10, cp_isolation=encodings).best()
    if match is None or "\0" in (text := str(match)):
        expected = encoding or "UTF-8, UTF-16 or Windows-1252"
        raise InputError(f"The file is not text in {expected}. Pass its encoding, such as encoding='shift_jis'.")
    if notes is not None and not encoding and match.encoding == "cp1252" and not text.isascii():
        names = dict.fromkeys(word[0][:40] for word in islice(_NON_ASCII_WORD.finditer(text), 20))
        notes.append(
            f"The file is not UTF-8 or UTF-16, so it was read as Windows-1252, with the names {format_names([*names])}."
            " If they are garbled, pass the file's encoding, such as encoding='cp1251'."
        )
    return _normalize_line_ends(text)


def _normalize_line_ends(text: str) -> str:
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    return text if text.endswith("\n") else text + "\n"


def parse_number(text: str) -> float | None:
    """Parse a finite decimal, fraction or percentage. Return None for any other text.

    >>> [parse_number(text) for text in ["0.25", "0,25", "1/4", "25 %", "NaN"]]
    [0.25, 0.25, 0.25, 0.25, None]
    """
    try:
        value = float(text)
    except ValueError:
        text = text.replace("．", ".").replace("％", "%")  # full-width forms
        numerator, slash, denominator = text.replace("−", "-").replace(",", ".").removesuffix("%").partition("/")
        try:
            value = int(numerator) / int(denominator) if slash else float(numerator)
        except ValueError, ArithmeticError:
            return None
        if text.endswith("%"):
            value /= 100
    return value if math.isfinite(value) and "_" not in text and text[-1] != "," else None


def format_excerpt(text: str) -> str:
    """Quote `text` for an error message, truncated to 40 characters."""
    return repr(text if len(text) <= 40 else text[:40] + "...")
