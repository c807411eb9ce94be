"""How large a spec's values may be. Each limit is checked before the memory is taken."""

from maxentdsl.errors import SpecError

RANGE = 20_000_000  # integers in `a..b`, points of `linspace`
CELLS = 600_000_000  # numbers in one intermediate value
PAIRS = 100_000_000  # iterations of nested or joined loops
JOINT = 2**23  # outcomes of a joint distribution
LISTED = 2**12  # outcomes up to which a joint distribution is listed even if it factorises
INDICATORS = 200  # in a semidefinite relaxation
STARTS = 10_000  # of `approximate local`
TREE_ITEMS = 300
DRAWN = 50_000_000  # values in a table of draws
MEMBERS = 100_000  # unknowns in one indexed family, unless they are Normal or Flat
COORDINATES = 20_000_000  # components of one unknown, over all its members
DIMENSION = 10_000  # the side of `eye`; components of a symmetric unknown
SECOND_ORDER = 100  # components of an unknown whose second moments are constrained
PIECES = 20_000_000  # rows into which one constraint's `max`, `min` and `eigmin` are written out
STEPS = 300_000  # operations in one statement, with its features written out


def check(count: float, limit: int, what: str, hint: str | None = None) -> None:
    if count > limit:
        amount = f"{count:,.0f}" if count < 1e15 else f"{min(count, 1e300):.3g}"
        raise SpecError(f"this needs {amount} {what}; the limit is {limit:,}", hint=hint)


REPLICATES = 10**4  # each is a solve of the whole spec
