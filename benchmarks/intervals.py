"""How often 95% intervals cover the truth, over repeated samples from known populations.

python benchmarks/intervals.py [SAMPLES]
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit

import maxentdsl

STRATA, CLUSTERS, DRAWN, SIZE = 4, 100, 10, 20
RAKED = """
data sample
data targets
{design}
random s in sample total sum(t.n for t in targets where t.variable == "sex")
constraint margin: Total[s[t.variable] == t.level] == t.n for t in targets
report interval = ci(E[s.y])
"""
BALANCED = """
data people
{design}
feature x(r) = [r.a, r.b, r.c]
data treated = [r for r in people where r.treat]
random control in [r for r in people where not r.treat]
constraint balance: E[x(control)] == mean(x(r) for r in treated)
report interval = ci(mean(treated.y) - E[control.y])
"""
CLUSTERED = f"design sample(r) = {{strata = r.stratum, cluster = r.cluster, population = {CLUSTERS}"


def raked_means(rng: np.random.Generator, samples: int):
    """Clusters differ in their people's ages and outcomes; some of each stratum are drawn without replacement."""
    cluster = np.repeat(np.arange(STRATA * CLUSTERS), SIZE)
    level, slant = rng.normal(size=(2, STRATA * CLUSTERS))[:, cluster]
    age, sex = np.digitize(slant + rng.normal(size=len(cluster)), [-1, 0, 1]), rng.integers(2, size=len(cluster))
    y = 0.6 * level + 0.5 * age + sex + cluster // CLUSTERS + rng.normal(size=len(cluster))
    people = pd.DataFrame({"stratum": cluster // CLUSTERS, "cluster": cluster, "age": age, "sex": sex, "y": y})
    counts = people.melt(value_vars=["age", "sex"], value_name="level").value_counts().reset_index(name="n")
    for _ in range(samples):
        drawn = [h * CLUSTERS + rng.choice(CLUSTERS, DRAWN, replace=False) for h in range(STRATA)]
        yield {"sample": people[np.isin(cluster, drawn)], "targets": counts}, y.mean()


def effects(rng: np.random.Generator, samples: int):
    """The effect grows with `a`, which also makes treatment likelier."""

    def draw(size: int) -> tuple[pd.DataFrame, np.ndarray]:
        a, b, c = rng.normal(size=(3, size))
        treat, effect = rng.random(size) < expit(0.6 * a - 0.4 * b - 0.7), 1 + a
        y = a + b + 0.5 * c + treat * effect + rng.normal(size=size)
        return pd.DataFrame({"a": a, "b": b, "c": c, "treat": treat, "y": y}), effect[treat]

    truth = draw(5_000_000)[1].mean()
    return (({"people": draw(600)[0]}, truth) for _ in range(samples))


CASES = {
    "a raked mean, 40 clusters of 20 in 4 strata": (RAKED, raked_means, CLUSTERED + "}"),
    "a balanced effect on the treated, 600 rows": (BALANCED, effects, "design people"),
}


def main(samples: int = 1000) -> None:
    print("| estimate | coverage with its `design` | with none |\n| --- | --- | --- |")
    for title, (spec, draws, design) in CASES.items():
        covered = np.zeros(2)
        for data, truth in draws(np.random.default_rng(0), samples):
            for k, line in enumerate([design, ""]):
                lower, upper = maxentdsl.compile(spec.format(design=line), data=data).solve().reports["interval"]
                covered[k] += lower <= truth <= upper
        print(f"| {title} | {covered[0] / samples:.1%} | {covered[1] / samples:.1%} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
