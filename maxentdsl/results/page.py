"""A solution as one self-contained page: no script, and nothing to fetch."""

from __future__ import annotations

import base64
import html
from collections.abc import Iterator
from pathlib import PurePath

from pygments.token import Comment, Keyword, Name, String

from maxentdsl.results.choice import shown
from maxentdsl.results.diagnostics import diagnostics
from maxentdsl.results.lexer import MedLexer
from maxentdsl.results.plots import Plot, plots, svg
from maxentdsl.results.solved import SolvedSpec
from maxentdsl.results.terminal import constraint_grid, effort, locality, report_grid
from maxentdsl.results.text import TextTable, cell, counted, printable

STYLE = """
.maxent { max-width: 1120px; margin: 0 auto; padding: 28px 24px 40px; background: #fff; color: #1c2733;
  text-align: left; font: 15px/1.5 system-ui, -apple-system, "Segoe UI", Roboto, "Helvetica Neue", Arial, sans-serif; }
.maxent h1 { margin: 0 0 18px; font-size: 26px; font-weight: 650; overflow-wrap: anywhere; }
.maxent h1 span { margin-left: 10px; padding: 3px 11px; border-radius: 12px; background: #dff3e6; color: #17663a;
  font-size: 13px; vertical-align: 4px; }
.maxent h2 { margin: 34px 0 14px; padding-bottom: 6px; border-bottom: 1px solid #dfe4ea; font-size: 18px; }
.maxent h3 { margin: 0 0 4px; font-size: 15px; overflow-wrap: anywhere; }
.maxent dl { display: flex; flex-wrap: wrap; gap: 10px; margin: 0; }
.maxent dl div { min-width: 90px; padding: 9px 16px; border-radius: 8px; background: #f3f6f9; overflow-wrap: anywhere; }
.maxent dt { float: none; width: auto; color: #566575; font-size: 13px; font-weight: 400; }
.maxent dd { float: none; width: auto; margin: 0; padding: 0; font-size: 18px; font-weight: 600; }
.maxent .warning { margin: 14px 0 0; padding: 9px 14px; border-left: 4px solid #d98a14; background: #fdf5e6;
  overflow-wrap: anywhere; }
.maxent .plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)); gap: 26px; }
.maxent figure { margin: 0; }
.maxent figure:only-child { grid-column: 1 / -1; max-width: 700px; }
.maxent img { display: block; width: 100%; margin: 0; }
.maxent figcaption, .maxent .note { margin: 6px 0 0; color: #566575; font-size: 13px; overflow-wrap: anywhere; }
.maxent .tables { display: flex; flex-wrap: wrap; gap: 20px 44px; margin-top: 18px; }
.maxent .tables > div, .maxent .scroll { max-width: 100%; overflow-x: auto; }
.maxent table { margin: 0; border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
.maxent tr { background: none; }
.maxent th, .maxent td { padding: 4px 12px; border-bottom: 1px solid #edf0f4; color: inherit; text-align: left;
  white-space: nowrap; }
.maxent th { border-bottom-color: #c5cdd6; color: #566575; font-weight: 600; }
.maxent .number { text-align: right; }
.maxent pre { margin: 0 0 14px; padding: 14px 16px 14px 0; border-radius: 8px; background: #f6f8fa; color: inherit;
  overflow-x: auto; white-space: pre; counter-reset: line; font: 13px/1.6 ui-monospace, Menlo, Consolas, monospace; }
.maxent pre > span::before { display: inline-block; width: 3em; margin-right: 1.2em; color: #97a3b0; text-align: right;
  counter-increment: line; content: counter(line); }
.maxent .word { color: #1f5fa8; font-weight: 600; }
.maxent .builtin { color: #6b4fb3; }
.maxent .text { color: #a8500f; }
.maxent .comment { color: #66757f; }
"""
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
CLASSES = {Keyword: "word", String: "text", Comment.Single: "comment", Name.Builtin: "builtin"}


def page(solved: SolvedSpec) -> str:
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escaped(title(solved))}</title>\n</head>\n<body>\n{fragment(solved)}\n</body>\n</html>\n"
    )


def fragment(solved: SolvedSpec) -> str:
    """For a notebook: its styles reach nothing outside it, and MathJax is told to leave its dollar signs alone."""
    return "\n".join(
        [f'<div class="maxent tex2jax_ignore mathjax_ignore">\n<style>{STYLE}</style>', *sections(solved), "</div>"]
    )


def sections(solved: SolvedSpec) -> Iterator[str]:
    fit = solved.fit
    yield f"<h1>{escaped(title(solved))} <span>{escaped(fit.status)}</span></h1>"
    certificate = {
        "objective": f"{fit.objective + 0.0:.8g}",
        "gap": f"{fit.gap:.1e}",
        "violation": f"{fit.violation:.1e}",
    }
    yield tiles(certificate | {"cone": fit.cone, "solver": effort(solved)})
    yield from (f'<p class="note">{escaped(text)}</p>' for text in locality(solved))
    yield from (f'<p class="warning">{escaped(text)}</p>' for text in solved.warnings)
    if figures := "\n".join(map(figure, plots(solved))):
        yield f'<h2>Plots</h2>\n<div class="plots">\n{figures}\n</div>'
    if grids := {name: report_grid(report) for name, report in solved.reports.items()}:
        yield "<h2>Reports</h2>"
        yield tiles({name: grid for name, grid in grids.items() if isinstance(grid, str)})
        yield titled({name: grid for name, grid in grids.items() if isinstance(grid, TextTable)})
    if (constraints := constraint_grid(solved)).rows:
        yield f"<h2>Constraints</h2>\n{table(constraints)}"
    if checks := diagnostics(solved):
        yield f"<h2>Diagnostics</h2>\n{titled(checks)}"
    yield f"<h2>Spec</h2>\n<pre>{listing(solved.source.text)}</pre>"
    yield titled(inputs(solved))


def title(solved: SolvedSpec) -> str:
    return "Solution" if solved.source.name == "<spec>" else PurePath(solved.source.name).name


def escaped(text: str) -> str:
    return html.escape(printable(text))


def tiles(values: dict[str, str]) -> str:
    items = "".join(f"<div><dt>{escaped(name)}</dt><dd>{escaped(value)}</dd></div>" for name, value in values.items())
    return items and f"<dl>{items}</dl>"


def figure(plot: Plot) -> str:
    image = base64.b64encode(svg(plot).encode()).decode()
    return (
        f"<figure><h3>{escaped(plot.title)}</h3>"
        f'<img alt="{escaped(plot.title)}" src="data:image/svg+xml;base64,{image}">'
        f"<figcaption>{escaped(plot.caption)}</figcaption></figure>"
    )


def table(grid: TextTable) -> str:
    classes = [' class="number"' * numeric for numeric in grid.numeric]
    rows = [
        "".join(f"<{tag}{kind}>{escaped(cell(value))}</{tag}>" for value, kind in zip(row, classes, strict=True))
        for tag, row in [("th", grid.header), *(("td", row) for row in grid.rows)]
        if row
    ]
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    notes = "".join(f'<p class="note">{escaped(note)}</p>' for note in grid.notes)
    return f'<div class="scroll"><table>\n{body}\n</table></div>{notes}'


def titled(grids: dict[str, TextTable]) -> str:
    items = "".join(f"<div><h3>{escaped(name)}</h3>{table(grid)}</div>" for name, grid in grids.items())
    return items and f'<div class="tables">{items}</div>'


def listing(text: str) -> str:
    def piece(kind: object, part: str) -> str:
        return f'<span class="{CLASSES[kind]}">{escaped(part)}</span>' if kind in CLASSES else escaped(part)

    tokens = MedLexer(tabsize=4, ensurenl=False).get_tokens(text)
    lines = "".join("\n".join(piece(kind, part) for part in word.split("\n")) for kind, word in tokens)
    return "\n".join(f"<span>{line}</span>" for line in lines.split("\n"))


def inputs(solved: SolvedSpec) -> dict[str, TextTable]:
    """What the spec ran on, which a caller may have changed from what its text says."""
    spec = solved.compiled.spec
    tables = [[name, each.table.name, counted(each.table.size, "row")] for name, each in spec.sources.items()]
    params = [[name, shown(value)] for name, value in spec.params.items()]
    return {name: TextTable([], rows) for name, rows in (("Data as read", tables), ("Params as used", params)) if rows}
