"""An evaluation's figures with their uncertainty, and its report as text tables or one HTML file."""

import base64
import html
import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from gofer_bridge.files import replacing

_Z = 1.959964  # for 95%
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 76em; margin: 2em auto; padding: 0 1em; color: #222 }
table { border-collapse: collapse; width: 100% } th, td { text-align: left; padding: .4em .8em .4em 0 }
tr { border-bottom: 1px solid #ddd } figure { margin: 1.5em 0 } video { max-width: 100% }
"""

type Reports = Mapping[str, Mapping[str, Any]]
"""The report of each task, by the task's name."""

type _Row = dict[str, str]


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """The 95% interval of a rate."""
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    reach = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return max(centre - reach, 0.0), min(centre + reach, 1.0)


def paired_gain(failed: Collection[int], failed_before: Collection[int], trials: int) -> dict[str, Any]:
    """The rise in the rate of success on the same starts, with Agresti and Min's 95% interval."""
    won, lost = len(set(failed_before) - set(failed)), len(set(failed) - set(failed_before))
    count = trials + 2  # half a start is added to each of the four kinds
    centre, reach = (won - lost) / count, _Z * math.sqrt(won + lost + 1 - (won - lost) ** 2 / count) / count
    interval = max(centre - reach, -1.0), min(centre + reach, 1.0)
    return {"gain": (won - lost) / trials, "gain_interval": interval, "won": won, "lost": lost}


def format_tasks(reports: Reports) -> str:
    """Returns a text table with a row for each task in `reports`."""
    return _format_text(_tabulate_tasks(reports))


def format_names(reports: Reports) -> str:
    """Returns a text table with a row for each task and object name in `reports`; empty if none has a name."""
    return _format_text(_tabulate_names(reports))


def write_report(path: Path, title: str, reports: Reports, videos: Sequence[tuple[str, bytes]]) -> None:
    """`videos` are captions and MP4s, which go inside the page so that it can be passed around alone."""
    sections = [_format_html(_tabulate_tasks(reports))]
    if name_rows := _tabulate_names(reports):
        sections += ["<h2>Names</h2>", _format_html(name_rows)]
    if videos:
        sections.append("<h2>Failures</h2>")
    for caption, video in videos:
        sections.append(
            f"<figure><figcaption>{html.escape(caption)}</figcaption><video controls muted "
            f'src="data:video/mp4;base64,{base64.b64encode(video).decode()}"></video></figure>'
        )
    head = (
        f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{html.escape(title)}</title>'
        f"<style>{_STYLE}</style>\n<h1>{html.escape(title)}</h1>"
    )
    with replacing(path) as partial:
        partial.write_text("\n".join([head, *sections, "</html>\n"]), encoding="utf-8")


def _tabulate_tasks(reports: Reports) -> list[_Row]:
    rows = []
    for task, report in reports.items():
        row = {"Task": task} | _format_events(report)
        if "gain" in report:
            row["Gain"] = "{:+.1%} ({:+.1%} to {:+.1%})".format(report["gain"], *report["gain_interval"])
        row["Inference"] = "-" if report["inference_ms"] is None else f"{report['inference_ms']:.0f} ms"
        row["Outcomes"] = _format_counts(report["outcomes"])
        row["Causes of failure"] = _format_counts(report["failures"])
        rows.append(row)
    return rows


def _tabulate_names(reports: Reports) -> list[_Row]:
    return [
        {"Task": task, "Name": name} | _format_events(events)
        for task, report in reports.items()
        for name, events in report["names"].items()
    ]


def _format_events(events: Mapping[str, Any]) -> _Row:
    return {
        "Successes": f"{events['successes']} of {events['episodes']}",
        "95% interval": "{:.1%} to {:.1%}".format(*wilson(events["successes"], events["episodes"])),
        "Falls": str(events["falls"]),
        "Collisions": str(events["collisions"]),
        "Path efficiency": "-" if events["path_efficiency"] is None else f"{events['path_efficiency']:.0%}",
    }


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {key}" for key, count in counts.items())


def _format_text(rows: Sequence[_Row]) -> str:
    if not rows:
        return ""
    header = {column: column for column in rows[0]}
    widths = {column: max(len(row[column]) for row in (header, *rows)) for column in header}
    lines = ("  ".join(cell.ljust(widths[column]) for column, cell in row.items()) for row in (header, *rows))
    return "\n".join(line.rstrip() for line in lines)


def _format_html(rows: Sequence[_Row]) -> str:
    header = "".join(f"<th>{html.escape(column)}</th>" for column in rows[0])
    body = ["".join(f"<td>{html.escape(cell)}</td>" for cell in row.values()) for row in rows]
    return "\n".join(["<table>", *(f"<tr>{cells}</tr>" for cells in (header, *body)), "</table>"])
