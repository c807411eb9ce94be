"""One file for each kind of unknown: how it is declared, linearised, laid out in blocks, read and explained."""

from maxentdsl.semantics.evaluate.functions import Builtin
from maxentdsl.semantics.kinds.conjugate import ConjugatePrior
from maxentdsl.semantics.kinds.normal import FlatPrior
from maxentdsl.semantics.kinds.process import ProcessPrior
from maxentdsl.semantics.kinds.tabulated import Weights
from maxentdsl.semantics.values.graph import Value

PRIORS: dict[str, Value] = {  # the built-ins that may follow `prior x ~`, besides the models
    "Weights": Builtin("Weights", Weights.of),
    "Flat": FlatPrior(),
    "GP": Builtin("GP", ProcessPrior.of),
    "Conjugate": Builtin("Conjugate", ConjugatePrior.of),
}
