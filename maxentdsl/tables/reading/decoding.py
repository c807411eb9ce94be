"""The text in a file's bytes, whether a table or a spec."""

ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]


def decode(content: bytes) -> tuple[str, str]:
    """The text and its encoding. Raises `UnicodeDecodeError` at the first byte that is not text."""
    import chardet

    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=ENCODINGS, compat_names=False)
    encoding = "utf-8" if found["encoding"] in ("ascii", None) else found["encoding"]
    return content.decode(encoding), encoding
