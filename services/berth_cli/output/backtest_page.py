"""A backtest as one HTML file, with inline SVG and no script, so that it can be sent to anyone."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from html import escape

from berth.history.backtest.answer import Backtest, Levels, Sample
from berth.words import clock
from berth_cli.output.backtest import comparison, headline, period

_Measure = Callable[[Levels], float | None]

_LEFT, _TOP, _WIDTH, _HEIGHT = 44, 8, 430, 140
_STYLE = """
:root { color-scheme: light dark; --quiet: light-dark(#59636f, #98a3b0);
  --line: light-dark(#e3e6ea, #30363d) }
body { max-width: 66rem; margin: 2rem auto; padding: 0 1rem; font: 15px/1.5 system-ui, sans-serif }
h1 { font-size: 1.4rem } h2 { font-size: 1.1rem; margin-top: 2rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 0.2rem 0 0.2rem 2rem; border-bottom: 1px solid var(--line); text-align: right }
tr > :first-child { padding-left: 0; text-align: left; font-weight: 400 }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr));
  gap: 1.5rem }
figure { margin: 0 } line { stroke: var(--line) } text { fill: var(--quiet); font-size: 11px }
path { fill: none; stroke: currentColor; stroke-width: 1.5; stroke-linejoin: round }
path.recorded { stroke-width: 3; opacity: 0.6 }
.recorded { color: light-dark(#1560b8, #74b0f4) } .candidate { color: light-dark(#b4500a, #f0a050) }
"""


def backtest_page(found: Backtest, samples: Sequence[Sample], candidate: str) -> str:
    rows = "".join(
        f'<tr><th scope="row">{escape(title)}</th><td>{old}</td><td>{new}</td></tr>\n'
        for title, old, new in comparison(found)
    )
    charts = "\n".join(_chart(*each, samples) for each in _measures(found))
    assumed = "".join(f"<li>{escape(each)}</li>\n" for each in (*found.assumptions, *found.notes))
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>Backtest of {escape(candidate)}</title>
<style>{_STYLE}</style>
<h1>Backtest of {escape(candidate)}</h1>
<p>{escape(headline(found, candidate))}</p>
<p>{period(found)}.</p>
<table>
<tr><td></td><th class="recorded">Recorded</th><th class="candidate">Candidate</th></tr>
{rows}</table>
<h2>Over time</h2>
<p>The thick line is <b class="recorded">recorded</b>, and the thin one is the
<b class="candidate">candidate</b>. Each point is a mean over 1/{len(samples)} of the range.</p>
<div class="charts">{charts}</div>
<h2>Assumed</h2>
<ul>{assumed}</ul>
</html>
"""


def _measures(found: Backtest) -> Iterator[tuple[str, _Measure]]:
    def share(field: str, name: str, levels: Levels) -> float | None:
        shares: dict[str, float] = getattr(levels, field)
        return shares.get(name)

    yield "Nodes in use", lambda levels: levels.nodes_in_use
    yield "Pods waiting", lambda levels: levels.waiting_pods
    for name in found.recorded.allocation | found.candidate.allocation:
        yield f"{name} allocated, % of all nodes", partial(share, "allocation", name)
        yield f"{name} allocated, % of nodes in use", partial(share, "allocation_in_use", name)


def _chart(title: str, measure: _Measure, samples: Sequence[Sample]) -> str:
    sides = {
        "recorded": [measure(each.recorded) for each in samples],
        "candidate": [measure(each.candidate) for each in samples],
    }
    top = _round_up(max(value or 0 for values in sides.values() for value in values))
    right, bottom = _LEFT + _WIDTH, _TOP + _HEIGHT
    parts = []
    for share in (0, 0.5, 1):
        y = bottom - share * _HEIGHT
        parts.append(f'<line x1="{_LEFT}" x2="{right}" y1="{y}" y2="{y}"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{share * top:,g}</text>')
    for x, anchor, time in ((_LEFT, "start", samples[0].since), (right, "end", samples[-1].until)):
        parts.append(f'<text x="{x}" y="{bottom + 16}" text-anchor="{anchor}">{clock(time)}</text>')
    parts += (f'<path class="{side}" d="{_outline(each, top)}"/>' for side, each in sides.items())
    frame = f'viewBox="0 0 {right + 2} {bottom + 20}" role="img" aria-label="{escape(title)}"'
    caption = f"<figcaption>{escape(title)}</figcaption>"
    return f"<figure>{caption}<svg {frame}>{''.join(parts)}</svg></figure>"


def _outline(values: Sequence[float | None], top: float) -> str:
    """The line breaks where there is no value."""
    steps, is_drawing = [], False
    for index, value in enumerate(values):
        if value is not None:
            x = _LEFT + _WIDTH * (index + 0.5) / len(values)
            y = _TOP + _HEIGHT * (1 - value / top)
            steps.append(f"{'L' if is_drawing else 'M'}{x:.1f} {y:.1f}")
        is_drawing = value is not None
    return "".join(steps)


def _round_up(value: float) -> float:
    """To a number whose half is round too."""
    if value <= 0:
        return 1
    unit = 10.0 ** math.floor(math.log10(value))
    return next(step * unit for step in (1, 2, 3, 4, 6, 8, 10) if step * unit >= value)
