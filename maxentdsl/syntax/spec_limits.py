"""How large a spec may be."""

from maxentdsl.errors import Span, SpecError

MAX_SPEC_SIZE = 250_000  # bytes of a file, or characters of a text
MAX_DEPTH = 60  # levels of an expression, few enough for any stage to recurse over


def too_large(name: str) -> SpecError:
    return SpecError(
        f"{name} is too large for a spec: the limit is {MAX_SPEC_SIZE // 1000} kB",
        hint='Keep tables in files of their own, as in `data t = "file.csv"`.',
    )


def too_deep(span: Span) -> SpecError:
    return SpecError(
        f"this expression is nested more than {MAX_DEPTH} levels deep", span, "Name its parts with `feature`."
    )
