"""Draws memory and live sessions over the day, a line for each policy."""

from pathlib import Path

from matplotlib.figure import Figure

from scripts.experiments.load.day import POLICIES, Day
from scripts.experiments.load.results import Result

COLOURS = {"never": "#777777", "kill": "#D55E00", "defer": "#0072B2"}


def draw(day: Day, results: list[Result], title: str, path: Path) -> None:
    figure = Figure(figsize=(9, 6), dpi=120, layout="constrained")
    memory, live = figure.subplots(2, sharex=True)
    for result in results:
        times, colour = [sample.at_s for sample in result.samples], COLOURS[result.policy]
        label = (
            f"{POLICIES[result.policy]}: peak {result.peak_memory_mb:,.0f} MB, "
            f"{result.fates['cut']} replies cut, {result.fates['lost']} lost"
        )
        # The two policies that suspend overlap, so the line underneath is drawn wider.
        width = 3.2 if result.policy == "kill" else 1.6
        memory.plot(times, [s.memory_mb for s in result.samples], c=colour, lw=width, label=label)
        live.plot(times, [s.live for s in result.samples], c=colour, lw=width)
        if cuts := result.cut_at_s:
            marks = [0] * len(cuts)
            live.plot(cuts, marks, "x", c=colour, ms=8, clip_on=False, label="Replies cut")
    if any(result.policy != "never" for result in results):
        live.axhline(day.most_live("defer"), c="black", lw=0.7, ls="--", label="max_live")
        at_s, end_s = day.rotate_s, max(result.samples[-1].at_s for result in results)
        while 0 < at_s < end_s:
            label = "suspend_all" if at_s == day.rotate_s else "_"
            live.axvline(at_s, c="black", lw=0.7, ls=":", label=label)
            at_s += day.rotate_s
        live.legend(loc="upper left", framealpha=1)
    memory.legend(loc="upper left", framealpha=1)
    memory.set(title=title, ylabel="Memory of all processes (MB)")
    live.set(xlabel="Seconds", ylabel="Live sessions")
    for axes in (memory, live):
        axes.set(xlim=(0, None), ylim=(0, axes.get_ylim()[1] * 1.1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.25)
    figure.savefig(path, format="png")
