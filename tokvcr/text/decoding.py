"""Conversion between UTF-8 and text."""


def decode_text(content: bytes) -> str:
    """Decode UTF-8 with an optional BOM. The message of the `ValueError` can follow a file name."""
    try:
        # Faster than `utf-8-sig`, whose codec is Python code.
        return content.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        byte, line = error.object[error.start], error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"it is not UTF-8 (byte 0x{byte:02X} in line {line:,}). "
            "Save it as UTF-8 rather than UTF-16 or a code page."
        ) from None


def is_lfs_pointer(content: bytes) -> bool:
    return content.startswith(b"version https://git-lfs")


def escape_surrogates(text: str) -> str:
    """Replace each lone surrogate, which UTF-8 cannot encode, with its backslash escape."""
    return text.encode(errors="backslashreplace").decode()
