"""Naming the type of a file that was expected to be text, for error messages."""

import codecs
from pathlib import Path

_SAMPLE_BYTES = 4096
_EXPORT_ADVICE = "Save the table as CSV UTF-8, xlsx, Parquet or JSON Lines."
_CAUSES_BY_SIGNATURE = {
    (b"PAR1",): "is a Parquet file. Rename it to end in .parquet.",
    (b"PK\x03\x04",): (
        "is a zip archive, or a spreadsheet in such an archive. If it is an Excel workbook, rename it to end in "
        f".xlsx. {_EXPORT_ADVICE}"
    ),
    (b"\xd0\xcf\x11\xe0",): f"is an Excel 97-2003 or password-protected Office file. {_EXPORT_ADVICE}",
    (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf"): "is compressed. Decompress it first.",
    (b"ARROW1",): f"is an Arrow or Feather file. {_EXPORT_ADVICE}",
    (b"SQLite format 3",): f"is an SQLite database. {_EXPORT_ADVICE}",
    (b"\x80\x04\x95", b"\x80\x05\x95"): f"is a Python pickle. {_EXPORT_ADVICE}",
    (b"%PDF-",): f"is a PDF document. {_EXPORT_ADVICE}",
    (b"RIFF", b"fLaC", b"OggS", b"ID3\x03", b"ID3\x04"): "is an audio file, not a table.",
}


def describe_binary_file(path: Path) -> str | None:
    """Return a predicate with advice, such as "is compressed. ...", or None if `path` may be text in some encoding."""
    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES)
    for signatures, cause in _CAUSES_BY_SIGNATURE.items():
        if sample.startswith(signatures):
            return cause
    if sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        return None
    # UTF-16 text has no null character, but it does have null bytes.
    has_null_character = b"\0\0" in {sample[index : index + 2] for index in range(0, len(sample), 2)}
    return f"is a binary file, not a table. {_EXPORT_ADVICE}" if has_null_character else None
