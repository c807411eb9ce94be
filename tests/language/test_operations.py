"""What the operations say of themselves is true."""

import importlib
import pickle
import pkgutil

import numpy as np
import pytest

from maxentdsl import semantics
from maxentdsl.semantics.values.array import Array, Labels
from maxentdsl.semantics.values.graph import Curvature, Operation

MODULES = [importlib.import_module(m.name) for m in pkgutil.walk_packages(semantics.__path__, "maxentdsl.semantics.")]
OPERATIONS = {each.path: each for module in MODULES for each in vars(module).values() if isinstance(each, Operation)}


def having(trait):
    found = [pytest.param(each, id=path.split(":")[1]) for path, each in sorted(OPERATIONS.items()) if trait(each)]
    assert found
    return pytest.mark.parametrize("operation", found)


def samples(operation, seed):
    """A vector for each argument."""
    needed = len(operation.partials or ()) or len(operation.__signature__.parameters)
    data = np.random.default_rng(seed).normal(size=(needed + 1, 200))
    variadic = any(each.kind is each.VAR_POSITIONAL for each in operation.__signature__.parameters.values())
    return data if variadic else data[1:]


def arrays(data):
    return [Array(each, (), (Labels(len(each)),)) for each in data]


def test_operations_are_pickled_by_name():
    assert all(pickle.loads(pickle.dumps(each)) is each for each in OPERATIONS.values())


@having(lambda each: each.componentwise and each.linear)
def test_linear(operation):
    x = samples(operation, 0)
    for group in operation.linear:
        y, mixed = x.copy(), x.copy()
        y[group] = samples(operation, 1)[group]
        mixed[group] = 2 * x[group] - 3 * y[group]
        at_x, at_y, at_mixed = (operation(*arrays(each)).data for each in (x, y, mixed))
        assert at_mixed == pytest.approx(2 * at_x - 3 * at_y)


@having(lambda each: each.componentwise and each.pieces)
def test_an_extreme_of_its_pieces(operation):
    arguments = arrays(samples(operation, 0))
    extreme = np.max if operation.curvature is Curvature.CONVEX else np.min
    assert (operation(*arguments).data == extreme([each.data for each in operation.pieces(*arguments)], 0)).all()


@having(lambda each: each.componentwise and each.curvature)
def test_curvature(operation):
    x, y = samples(operation, 0), samples(operation, 1)
    at_x, at_y, between = (operation(*arrays(each)).data for each in (x, y, (x + y) / 2))
    excess = ((at_x + at_y) / 2 - between) * (1 if operation.curvature is Curvature.CONVEX else -1)
    assert np.nanmin(excess) >= -1e-12


@having(lambda each: each.componentwise and each.increasing)
def test_increasing(operation):
    x = samples(operation, 0)
    assert np.nanmin(operation(*arrays(x + abs(samples(operation, 1)))).data - operation(*arrays(x)).data) >= 0


@having(lambda each: each.partials)
def test_partials_match_differences(operation):
    x = abs(samples(operation, 0)) + 0.1
    for step, partial in zip(1e-6 * np.eye(len(x))[..., None], operation.partials, strict=True):
        above, below = (operation(*arrays(each)).data for each in (x + step, x - step))
        assert partial(*x) == pytest.approx((above - below) / 2e-6, rel=1e-5, abs=1e-7)
