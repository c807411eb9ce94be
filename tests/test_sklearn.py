"""The estimators, against scikit-learn's own."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_classification, make_regression
from sklearn.ensemble import BaggingClassifier
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import has_fit_parameter

from maxentdsl import DataError, SpecError
from maxentdsl.sklearn import MaxentClassifier, MaxentRegressor

EXAMPLES = Path(__file__).parent.parent / "examples"
SVM = """
data train
param C = 1
prior w ~ Normal(0, 1)
prior b ~ Flat
discriminant L(r) = dot(w, r.inputs) + b
constraint margin: E[r.sign * L(r)] >= 1 for r in train soft linear(C * r.sample_weight)
predict score(r) = E[L(r)]
"""
LOGISTIC = """
data train
param C = 1
prior w ~ Normal(0, sqrt(C))
prior b ~ Flat
model second(r) = Bernoulli(logit = dot(w, r.inputs) + b)
observe r.sign > 0 ~ second(r) weight r.sample_weight for r in train
predict chance(r) = second(r).p
"""
SOFTMAX = """
data train
param classes = levels(train.y)
prior w[k] ~ Normal(0, 1) for k in classes
model kind(r) = Softmax(dot(w[k], r.inputs) for k in classes)
observe r.y ~ kind(r) for r in train
predict chance(r) = kind(r).p
"""
RIDGE = """
data train
param alpha = 1
prior w ~ Normal(0, 1 / sqrt(alpha))
prior b ~ Flat
observe r.y ~ Normal(dot(w, r.inputs) + b, 1) weight r.sample_weight for r in train
predict centre(r) = E[dot(w, r.inputs) + b]
"""
X, Y = make_classification(90, 4, n_redundant=0, flip_y=0.1, random_state=0)
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, len(Y))


def svc(**options):
    return SVC(kernel="linear", tol=1e-10, **options)


@pytest.mark.parametrize("labels", [(0, 1), ("no", "yes"), (True, False), (10, 9), ("10", "9")])
def test_an_svm_is_scikit_learns_whatever_the_labels(labels):
    y = np.array(labels)[Y]
    ours, theirs = (each.fit(X, y, WEIGHTS) for each in (MaxentClassifier(SVM, params={"C": 2}), svc(C=2)))
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)
    assert_array_equal(ours.predict(X), theirs.predict(X), strict=True)
    assert not hasattr(ours, "predict_proba")


def test_a_parallel_grid_search_over_a_pipeline_scores_as_scikit_learns():
    def search(estimator, name, jobs):
        grid = {f"{name}__C": [0.01, 0.3, 10]}
        return GridSearchCV(make_pipeline(StandardScaler(), estimator), grid, cv=3, scoring="neg_log_loss", n_jobs=jobs)

    ours = search(MaxentClassifier(LOGISTIC), "maxentclassifier", 2).fit(X, Y)
    theirs = search(LogisticRegression(tol=1e-10), "logisticregression", 1).fit(X, Y)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], atol=1e-6)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("labels", [("b", "c", "a"), (10, 2, 1), ("10", "2", "1")])
@pytest.mark.parametrize("best", ["", "predict best(r) = kind(r).mode"])
def test_many_classes_come_in_scikit_learns_order(labels, best):
    inputs, codes = make_classification(90, 4, n_informative=3, n_redundant=0, n_classes=3, random_state=1)
    y = np.array(labels)[codes]
    ours = MaxentClassifier(SOFTMAX + best).fit(inputs, y)
    theirs = LogisticRegression(fit_intercept=False, tol=1e-10).fit(inputs, y)
    assert_allclose(ours.predict_proba(inputs), theirs.predict_proba(inputs), atol=1e-6)
    assert_array_equal(ours.predict(inputs), theirs.predict(inputs))
    assert not hasattr(ours, "decision_function")


@pytest.mark.parametrize("frame", [np.asarray, pd.DataFrame, pl.DataFrame])
def test_ridge_regression_from_arrays_and_frames(frame):
    inputs, y = make_regression(90, 3, noise=5, random_state=0)
    ours = MaxentRegressor(RIDGE).set_params(alpha=3).fit(frame(inputs), y, WEIGHTS)
    assert_allclose(ours.predict(frame(inputs)), Ridge(3).fit(inputs, y, WEIGHTS).predict(inputs), atol=1e-8)


def test_two_responses():
    spec = """
    data train
    prior w[k] ~ Normal(0, 1) for k in 1..2
    observe r.y[k] ~ Normal(dot(w[k], r.inputs), 1) for r in train for k in 1..2
    predict centre(r) = [E[dot(w[k], r.inputs)] for k in 1..2]
    predict centre_total(r) = sum(centre(r))
    """
    inputs, y = make_regression(40, 3, n_targets=2, noise=5, random_state=0)
    expected = Ridge(fit_intercept=False).fit(inputs, y).predict(inputs)
    assert_allclose(MaxentRegressor(spec).fit(inputs, y).predict(inputs), expected, atol=1e-8)


def test_an_example_file_is_a_gaussian_process_regressor():
    crash = pd.read_csv(EXAMPLES / "data" / "mcycle.csv")
    inputs = crash[["times"]]
    ours = MaxentRegressor(EXAMPLES / "motorcycle_gp.med", table="crash", target="accel").fit(inputs, crash.accel)
    theirs = GaussianProcessRegressor(50**2 * RBF(5) + WhiteKernel(23**2)).fit(inputs, crash.accel)
    assert_allclose(ours.predict(inputs, return_std=True), theirs.predict(inputs, return_std=True), atol=2e-3)


def test_a_pickle_predicts_without_the_specs_file(tmp_path):
    (path := tmp_path / "svm.med").write_text(SVM.replace("r.inputs", "halved(r.inputs)"))
    fitted = MaxentClassifier(str(path), functions={"halved": halved}).fit(X, Y)
    pickled = pickle.dumps(fitted)
    path.unlink()
    assert_allclose(pickle.loads(pickled).decision_function(X), svc().fit(X / 2, Y).decision_function(X / 2), atol=1e-4)


def halved(values):
    return values / 2


def test_params_are_set_by_name_and_leave_the_original_alone():
    given = {"C": 2}
    original = MaxentClassifier(SVM, params=given)
    assert clone(original).set_params(C=5, tol=1e-7).get_params()["C"] == 5
    assert original.get_params()["C"] == 2
    assert original.set_params(C=None).params == {}
    assert given == {"C": 2}
    with pytest.raises(ValueError, match=r"no `param c`.*Did you mean `C`"):
        original.set_params(c=1)


def test_a_frames_columns_are_read_by_name_with_their_texts():
    frame = pd.DataFrame({"size": X[:, 0], "colour": np.where(X[:, 1] > 0, "red", "blue")})
    spec = SVM.replace("r.inputs", "[r.size, onehot(r.colour, train.colour)]")
    encoded = pd.get_dummies(frame, dtype=float)
    expected = svc().fit(encoded, Y).decision_function(encoded)
    assert_allclose(MaxentClassifier(spec).fit(frame, Y).decision_function(frame), expected, atol=1e-4)
    with pytest.raises(DataError, match="the column `colour` of X holds text"):
        MaxentClassifier(SVM).fit(frame, Y)


def test_a_score_that_is_high_for_the_first_class_is_pointed_out():
    with pytest.warns(UserWarning, match="it must be high for the second class, 1"):
        MaxentClassifier(SVM.replace("r.sign", "-r.sign")).fit(X, Y)


@pytest.mark.parametrize(
    ("spec", "arguments", "kind", "message"),
    [
        (SOFTMAX, (X, Y, WEIGHTS), SpecError, "does not read `.sample_weight`"),
        (RIDGE, (X, Y), SpecError, "needs `predict score"),
        (SVM.replace("data train", 'data train = "a.csv"'), (X, Y), SpecError, "one table for the training rows"),
        (SVM, (pd.DataFrame({"y": X[:, 0]}), Y), DataError, "X has a column `y`"),
        (SVM, (X, np.arange(len(X)) % 3), ValueError, "y has 3 classes"),
    ],
)
def test_what_would_be_silently_wrong_is_refused(spec, arguments, kind, message):
    with pytest.raises(kind, match=message):
        MaxentClassifier(spec).fit(*arguments)


def test_an_incomplete_row_gets_no_class():
    frame = pd.DataFrame(X, columns=list("abcd"))
    fitted = MaxentClassifier(SVM).fit(frame, Y)
    with pytest.raises(DataError, match="no class for row 1"), pytest.warns(UserWarning, match="is missing"):
        fitted.predict(frame.assign(a=np.nan))


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([MaxentClassifier(SOFTMAX), MaxentRegressor(RIDGE)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_bagging_resamples_the_rows_of_a_spec_that_reads_no_weights():
    bag = BaggingClassifier(MaxentClassifier(SVM.replace(" * r.sample_weight", "")), 3, random_state=0).fit(X, Y)
    scores = [svc().fit(X[rows], Y[rows]).decision_function(X) for rows in bag.estimators_samples_]
    assert_allclose(bag.decision_function(X), np.mean(scores, axis=0), atol=1e-4)
    assert has_fit_parameter(MaxentClassifier(SVM), "sample_weight")
