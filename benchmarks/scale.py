"""Balances a table that is larger than the workers' memory, and checks the weights that come out.

    python benchmarks/scale.py [--rows 50000000]

The table is seeded Parquet in a temporary folder. The workers' memory is capped, in total, at half of the table's
size as float64, but for the floor that a small trial needs.
"""

import argparse
import contextlib
import io
import json
import os
import shutil
import tempfile
import threading
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client

from maxentdsl import cli
from maxentdsl.cluster.connect import local_cluster

NAMES = [f"x{k}" for k in range(10)]
TARGETS = np.linspace(-0.2, 0.25, len(NAMES))
PART_ROWS, WORKERS = 500_000, 2
LEAST_CAP = 700e6  # bytes for one worker, of which Python and its libraries take about 200e6
SPEC = f"""
data sample
random unit in sample
constraint balance: E[[{", ".join(f"unit.{name}" for name in NAMES)}]] == {TARGETS.tolist()}
report size = ess(unit)
"""


def generate(folder, rows):
    """Normal features that share one factor."""
    folder.mkdir()
    for number, start in enumerate(range(0, rows, PART_ROWS)):
        normals = np.random.default_rng([0, number]).standard_normal((len(NAMES) + 1, min(PART_ROWS, rows - start)))
        cells = pa.table(list(normals[1:] + 0.5 * normals[0]), names=NAMES)
        pq.write_table(cells, folder / f"{number}.parquet", use_dictionary=False, compression="none")


def check(folder, multipliers):
    """The optimality conditions, from the written files: the targets hold, and log p is affine in the features."""
    rows, total, sums, low, high = 0, 0.0, np.zeros(len(NAMES)), np.inf, -np.inf
    for file in sorted(folder.iterdir()):
        cells = pq.read_table(file)
        features, probabilities = np.array([cells[name].to_numpy() for name in NAMES]), cells["probability"].to_numpy()
        rest = np.log(probabilities) - multipliers @ features
        rows, total, sums = rows + len(cells), total + probabilities.sum(), sums + features @ probabilities
        low, high = min(low, rest.min()), max(high, rest.max())
    return rows, max(abs(total - 1), np.abs(sums - TARGETS).max()), high - low


@contextlib.contextmanager
def peak_memory(pids):
    """The largest resident size of each group of processes together, sampled every 20 ms."""
    groups, done = {name: list(map(psutil.Process, each)) for name, each in pids.items()}, threading.Event()
    peaks = dict.fromkeys(groups, 0)

    def watch():
        while not done.wait(0.02):
            for name, processes in groups.items():
                peaks[name] = max(peaks[name], sum(process.memory_info().rss for process in processes))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield peaks
    finally:
        done.set()


def solve(*arguments):
    """The reply of `maxent solve`, and the seconds that it took."""
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()) as output:
        code = cli.main(["solve", *map(str, arguments), "--json"])
    if code:
        raise SystemExit(output.getvalue())
    return json.loads(output.getvalue()), time.perf_counter() - start


def copy_with_one_more_column(folder):
    """The seconds that Dask takes to read the same files and write them again."""
    start = time.perf_counter()
    table = dd.read_parquet(folder / "parts")
    table.assign(probability=table[NAMES[0]] + 1).to_parquet(folder / "copy", write_index=False)
    seconds = time.perf_counter() - start
    shutil.rmtree(folder / "copy")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=50_000_000)
    rows = parser.parse_args().rows
    size = rows * len(NAMES) * 8
    cap = int(max(size / 2 / WORKERS, LEAST_CAP))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        generate(folder / "parts", rows)
        (folder / "spec.med").write_text(SPEC)
        options = {"n_workers": WORKERS, "threads_per_worker": 1, "memory_limit": cap, "local_directory": scratch}
        with local_cluster(**options) as cluster, Client(cluster) as client:
            pids = client.run(os.getpid)
            call = [
                folder / "spec.med",
                f"--data=sample={folder}/parts/*.parquet",
                "--cluster",
                cluster.scheduler_address,
            ]
            baseline = copy_with_one_more_column(folder)
            with peak_memory({"workers": pids.values(), "client": [os.getpid()]}) as peaks:
                reply, seconds = solve(*call, "--out", f"{folder}/weights/")
            restarted = client.run(os.getpid) != pids
        written, miss, spread = check(folder / "weights", np.array(reply["constraints"][0]["multipliers"]))
    print(f"table: {rows:,} rows by {len(NAMES)} features, {size / 1e9:.2f} GB")
    print(f"cap: {WORKERS} workers, {WORKERS * cap / 1e9:.2f} GB in total")
    print(f"time to read, solve, report and write: {seconds:.1f} s")
    print(f"Dask, to copy it with one more column: {baseline:.1f} s; ours is {seconds / baseline:.1f} times that")
    print(f"peak memory: workers {peaks['workers'] / 1e9:.2f} GB, client and scheduler {peaks['client'] / 1e9:.2f} GB")
    print(f"certificate: gap {reply['gap']:.1e}, violation {reply['violation']:.1e}")
    print(f"check: {written:,} rows, largest miss {miss:.1e}, spread of log p - multipliers . x {spread:.1e}")
    if restarted or peaks["workers"] > WORKERS * cap:
        raise SystemExit("the workers did not keep to their cap")
    if written != rows or max(miss, spread) > 1e-8:
        raise SystemExit("the weights are wrong")


if __name__ == "__main__":
    main()
