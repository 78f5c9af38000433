"""A picture of how a run of Flow-GRPO has gone."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gofer_bridge.files import replacing

_PANELS = {
    "Success, %": {"success": "training starts, with noise", "validation": "validation starts"},
    "Episode length, s": {"seconds": ""},
    "Mixed groups, %": {"mixed": ""},
}


def plot_history(history: Sequence[Mapping[str, float]], title: str, path: Path) -> None:
    figure = Figure((10, 2.9), dpi=90, layout="constrained")
    figure.suptitle(title)
    for axes, (heading, curves) in zip(figure.subplots(1, len(_PANELS)), _PANELS.items(), strict=True):
        for name, label in curves.items():
            points = {update: each[name] for update, each in enumerate(history) if name in each}
            values = [value * (100 if heading.endswith("%") else 1) for value in points.values()]
            axes.plot(list(points), values, "o-" if name == "validation" else "-", label=label)
        axes.set(title=heading, xlabel="Update", ylim=(0, 102 if heading.endswith("%") else None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
    figure.axes[0].legend(fontsize="small")
    with replacing(path) as partial:
        figure.savefig(partial, format="png")
