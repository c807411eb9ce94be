"""Redraws the README's pictures in docs/images, each a plot from the `--html` page of an example."""

import io
from dataclasses import replace
from pathlib import Path

from PIL import Image

import maxentdsl
from maxentdsl.results.plots import plots, rendered

ROOT = Path(__file__).parent.parent
EXAMPLES = {"balance": "balancing", "boundary": "svm_boundary", "regression": "motorcycle_heteroscedastic"}
HEIGHT = 4.2  # inches, the same for all, so that they stand well side by side


def main() -> None:
    for name, example in EXAMPLES.items():
        solution = maxentdsl.load(ROOT / "examples" / f"{example}.med").solve()
        png = rendered(replace(next(plots(solution._solved)), height=HEIGHT), "png", dpi=130)
        path = ROOT / "docs" / "images" / f"{name}.png"
        path.parent.mkdir(exist_ok=True)
        Image.open(io.BytesIO(png)).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
        print(f"wrote {path.relative_to(ROOT)}: {path.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    main()
