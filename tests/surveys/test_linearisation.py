"""The linearisation against finite differences in the multiplicities, and those against copies of the rows."""

from dataclasses import replace

import numpy as np
import pytest

import maxentdsl
from maxentdsl.problem.fit import Settings

ROWS = 36
EXACT = Settings(tolerance=1e-9)


def sample(random):
    x, z = random.normal(size=(2, ROWS))
    return {
        "x": 3 + x,
        "z": z,
        "y": 10 + 2 * x + z**2 + random.normal(size=ROWS),
        "w": random.uniform(1, 2, ROWS),
        "g": np.array(["a", "b", "c"])[np.arange(ROWS) // 2 % 3],
        "d": 1.0 * (np.arange(ROWS) % 2 == 0),
        "n": random.poisson(np.exp(0.5 + 0.3 * x)) * 1.0,
        "k": np.arange(ROWS) % 4,
    }


def weighting(random):
    """A table under some constraints, with targets, features and bounds that may come from the sample itself."""
    pick = lambda *options: options[random.integers(len(options))]  # noqa: E731
    distance, total = pick("kl", "kl", "linear", "logit"), pick("", " total 60", " total sum(t.w) + 1")
    weight = pick("s.w", "s.w * exp(0.1 * (s.z - mean(t.z))^2)", "s.w + solved(E[a.z^2])", "solved(weight(a, s)) * 1.5")
    soft = lambda: pick("", "", " soft quadratic(0.1)", " soft quadratic(sd(t.x) / 9)", " soft linear(sd(t.z) / 20)")  # noqa: E731
    constraints = [
        f"E[s.x] == prior(E[s.x]) + {random.uniform(-0.1, 0.1):.3f}{soft()}",
        f"E[(s.z - mean(t.z))^2] == var(t.z){pick('', ' within sd(t.z) / 99')}{soft()}",
        f"P[s.g == g] == 1 / 3 for g in levels(t.g){soft()}",
        f"mean(t.z) + 0.05 <= E[s.z]{pick('', ' soft exponential(sd(t.x) * 9)')}",
        "E[s.x * s.z | s.k < 3] == mean(r.x * r.z for r in t where r.k < 3)",
        "abs(E[s.n] - mean(t.n)) <= sd(t.n) / 200",
        "Total[s.k == 1] * 4 == Total[s.k >= 0] * (0.95 + solved(P[a.k == 1]) / 5)",
    ]
    chosen = [constraints[at] for at in random.choice(len(constraints), 3, replace=False)]
    bounds = [
        "0.55 <= ratio(s) <= 1.45",
        "0.3 <= ratio(s) <= 1 + sd(t.x) / 2",
        "0.3 * s.w <= weight(s) <= 1.9 * s.w + 1",
    ]
    chosen += [pick(*bounds)] * int(distance == "logit" or random.random() < 0.6)
    return f"""
        random a in t
        constraint: E[a.x] == mean(t.x) + 0.1
        random s in t{total}
        prior s ~ Weights({weight}, distance = "{distance}")
        {
        "".join(
            f'''constraint: {each}
        '''
            for each in chosen
        )
    }
        report first = E[s.y]
        report estimate = [first, Total[s.y], log(E[s.y | s.g == "a"] / first), Var[s.y], E[a.y] - mean(t.y),
                           sum(weight(s, r) * r.n^2 for r in t), E[s.y * (s.x - first)]]
    """


RAKED = """
    random s in t total 90
    prior s ~ Weights(s.w)
    constraint: E[s.x] == 3.1
"""
FITS = {
    "a weighted regression on standardised columns": """
        data u = [{r, v = (r.x - mean(t.x)) / sd(t.x)} for r in t]
        prior b ~ Normal(0, 20 / sd(t.y))
        observe r.y - mean(t.y) ~ Normal(dot(b, [1, r.v]), sd(t.y)) weight r.w for r in u
        report estimate = [E[b], E[b[1]] * E[b[2]]]""",
    "a Poisson regression with calibrated weights": RAKED
    + """
        prior b ~ Flat
        model m(r) = Poisson(log_rate = dot(b, [1, r.z]))
        observe r.n ~ m(r) weight solved(weight(s, r)) for r in t
        report estimate = [E[b], m(t[1]).mean, E[exp(dot(E[b], [1, s.z]))], mean(logp(m(r), r.n) for r in t)]""",
    "a doubly robust effect": """
        prior b ~ Flat
        prior c ~ Flat
        model treated(r) = Bernoulli(logit = dot(b, [1, r.z]))
        observe r.d ~ treated(r) for r in t
        observe r.y ~ Normal(dot(c, [1, r.x]), 1) weight 1 / solved(treated(r).p) for r in t where r.d
        feature fit(r) = E[dot(c, [1, r.x])]
        report estimate = [mean(fit(r) + r.d * (r.y - fit(r)) / treated(r).p for r in t), E[c]]""",
    "two-stage least squares": """
        prior a ~ Flat
        prior b ~ Flat
        observe r.x ~ Normal(dot(a, [1, r.n]), 1) for r in t
        observe r.y ~ Normal(dot(b, [1, solved(dot(a, [1, r.n]))]), 2) for r in t
        report estimate = E[b]""",
    "a multinomial logit under a binding bound": """
        prior b[g] ~ Normal(0, 3) for g in levels(t.g)
        model m(r) = Softmax(dot(b[g], [1, r.x]) for g in levels(t.g))
        observe r.g ~ m(r) weight r.w for r in t
        constraint: E[b["a"][2]] >= 0.5 * sd(t.x)
        reward mean(t.z) * E[b["b"][1]]
        report estimate = [m(t[2]).p, E[b["c"]]]""",
    "a fitted precision": """
        prior h ~ Flat
        prior l ~ Flat
        model m(r) = Normal(information = dot(h, [1, r.x]), precision = l)
        observe r.y ~ m(r) for r in t
        report estimate = [m(t[3]).mean, m(t[3]).sd]""",
    "a Gaussian process": """
        prior f ~ GP(rbf(1), sd = 3)
        observe r.y - 10 ~ Normal(f(r.x), 1) for r in t
        report estimate = [E[f(v)] for v in [2.5, 3.3]]""",
    "a density with the sample's moments": """
        random v in interval(-9, 9)
        constraint: E[[v, v^2]] == [mean(t.z), mean(t.z^2)]
        report estimate = [P[v > 1], E[v^4]]""",
    "arms that are balanced against each other": """
        random arm[a] in [r for r in t where r.d == a] for a in [0, 1]
        constraint: E[[arm[1].z, arm[1].k]] == E[[arm[0].z, arm[0].k]]
        report estimate = [E[arm[1].y] - E[arm[0].y], Total[arm[1].y], max(E[arm[a].x] for a in [0, 1])]""",
    "groups of equal size": """
        feature own(g) = [r.y for r in t where r.g == g]
        report estimate = [[mean(own(g) * 2) for g in levels(t.g)], count(t), sd(t.x * t.y)]""",
    "products of columns": """
        feature own(g, v) = [r[v] for r in t where r.g == g]
        report estimate = [dot(t.w, t.y), dot(t.w, [[r.x, r.z] for r in t]),
            [dot(own(g, "w"), own(g, "y")) for g in levels(t.g)]]""",
    "a column that is observed whole": """
        prior b ~ Flat
        observe t.k ~ Poisson(log_rate = b * t.z + mean(t.z))
        report estimate = E[b]""",
    "a floor on a variance": """
        random s in t
        constraint: Var[s.z] >= 1.3 * var(t.z)
        constraint: kl(s) <= 9
        report estimate = E[s.y]""",
    "a mixture": """
        prior c[j] ~ Normal(8 + 2 * j, 1) for j in 1..2
        reward sum(logsumexp(logp(Normal(c[j], 1), r.y) for j in 1..2) for r in t)
        approximate local
        report estimate = [E[c[1]] + E[c[2]], abs(E[c[1]] - E[c[2]])]""",
    "rows that are joined to the sample": """
        data members = [{home = rownum(r), age = r.x * j} for r in t for j in 1..(1 + r.k)]
        random m in members
        constraint: E[m.age] == 1.05 * mean(members.age)
        report estimate = [E[m.age^2], Total[1]]""",
}


def compiled(spec, table, more=""):
    lines = [
        "data t",
        "design t",
        *(line.strip() if line[:12] != " " * 12 else line for line in spec.splitlines()),
        more,
    ]
    return maxentdsl.compile("\n".join(lines), data={"t": table})


def estimate_at(program, multiplicities):
    job = program._job
    return job.with_inputs(replace(job.inputs, replicate={"t": multiplicities})).solve(EXACT).reports["estimate"].data


def check(spec, random):
    """With two clusters of equal size, the standard error is the derivative along their contrast."""
    table, step = sample(random), 1e-4
    contrast = table["side"] = random.permutation(np.repeat([1.0, -1.0], ROWS // 2))
    text = compiled(spec, table)._job.source.text.replace("design t", "design t(r) = {cluster = r.side}")
    program = maxentdsl.compile(text + "\nreport error = se(estimate)", data={"t": table})
    solution = program.solve(tol=1e-9)
    above, below = (estimate_at(program, 1 + sign * step * contrast) for sign in (1, -1))
    slopes, size = np.abs(above - below) / (2 * step), np.abs(solution.reports["estimate"])
    assert slopes.max() > 1e-4
    assert np.all(np.abs(solution.reports["error"] - slopes) <= 1e-5 * slopes + 2e-7 * size), (
        spec,
        solution.reports["error"],
        slopes,
    )


@pytest.mark.parametrize("seed", range(24))
def test_random_weightings_agree_with_finite_differences(seed):
    random = np.random.default_rng(seed)
    for _ in range(20):
        try:
            return check(weighting(random), random)
        except (maxentdsl.Infeasible, maxentdsl.SpecError) as error:
            if "strictly between" not in str(error) and not isinstance(error, maxentdsl.Infeasible):
                raise
    pytest.fail("every spec was infeasible")


@pytest.mark.parametrize("name", FITS)
def test_fits_agree_with_finite_differences(name):
    check(FITS[name], np.random.default_rng(1))


@pytest.mark.parametrize("name", [name for name in FITS if "joined" not in name] + ["weighting"])
def test_a_multiplicity_is_so_many_copies_of_the_row(name):
    random = np.random.default_rng(2)
    table, copies = sample(random), np.r_[1, 1, 1, random.integers(0, 3, ROWS - 3)]
    spec = FITS.get(
        name, RAKED + "constraint: weight(s) <= 4\nreport estimate = [E[s.y], sum(weight(s, r)^2 for r in t)]"
    )
    copied = compiled(spec, {key: np.repeat(column, copies) for key, column in table.items()}).solve()
    assert estimate_at(compiled(spec, table), 1.0 * copies) == pytest.approx(
        np.asarray(copied.reports["estimate"]), rel=1e-6
    )
