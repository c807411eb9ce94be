"""scipy's special functions, loaded at the first call: reweighting needs none, and they take a tenth of a short run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def _deferred(name: str) -> Callable[..., Any]:
    def function(*arguments: Any, **options: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*arguments, **options)

    return function


gammaln, digamma, polygamma, betaln = map(_deferred, ["gammaln", "digamma", "polygamma", "betaln"])
expit, logit, log_expit, log_softmax = map(_deferred, ["expit", "logit", "log_expit", "log_softmax"])
xlogy, xlog1py, rel_entr = map(_deferred, ["xlogy", "xlog1py", "rel_entr"])
ndtr, ndtri, logsumexp = map(_deferred, ["ndtr", "ndtri", "logsumexp"])
gammainc, gammaincc, betainc = map(_deferred, ["gammainc", "gammaincc", "betainc"])
