"""The study's figures."""

import re
import textwrap
from collections.abc import Callable, Iterable
from contextlib import suppress

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from riskgen.data.loader import Images
from riskgen.evaluation.mixing import mixing_step
from riskgen.steps import jobs
from riskgen.steps.report.records import find_statistic, read_measures, target_records
from riskgen.steps.report.writers import read_table
from riskgen.study.experiments import DEFENDED
from riskgen.study.pilot import Pilot

CHANNELS = ("red", "green", "blue")
HISTOGRAM_IMAGES = 64
SCALE_CURVES = {"error": "error", "agreement": "judge keeps the label"}
CJK_FONT = re.compile(
    "Noto Sans (CJK|SC|TC|JP|KR)|Source Han Sans|WenQuanYi|Droid Sans Fallback|PingFang|"
    "Hiragino Sans|Microsoft YaHei|Malgun Gothic|Arial Unicode"
)
MARKERS = "osD^vP*X<>h"


def draw_figure(job: jobs.Draw) -> Figure:
    # Otherwise a class called "$5 note$" would be typeset as mathematics.
    mpl.rcParams.update({"text.parse_math": False, "font.size": 9, "font.family": _fonts()})
    mpl.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "riskgen"})
    figure = KINDS[job.kind](job)
    title = f"[Miniature] {job.title}" if job.miniature else job.title
    figure.suptitle(textwrap.fill(title, int(12 * figure.get_figwidth())))
    return figure


def _fonts() -> list[str]:
    """List Matplotlib's own font, then installed ones for Chinese, Japanese and Korean."""
    # Matplotlib's list dates from its first run, and lacks what was installed since.
    known = {font.fname for font in font_manager.fontManager.ttflist}
    for file in set(font_manager.findSystemFonts()) - known:
        with suppress(RuntimeError, NotImplementedError, OSError):  # a font that it cannot draw
            font_manager.fontManager.addfont(file)
    installed = sorted(font_manager.get_font_names())
    return ["DejaVu Sans", *filter(CJK_FONT.match, installed), "sans-serif"]


def _panels(rows: int, columns: int, width: float, height: float) -> tuple[Figure, np.ndarray]:
    size = (max(5, columns * width + 0.6), rows * height + 0.6)
    figure = Figure(figsize=size, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def _picture_grid(rows: list[tuple[str, np.ndarray, list[str]]]) -> tuple[Figure, np.ndarray]:
    figure, axes = _panels(len(rows), max(len(pictures) for _, pictures, _ in rows), 1.15, 1.45)
    for line, (label, pictures, captions) in zip(axes, rows, strict=True):
        for cell in line:
            cell.set(xticks=[], yticks=[], frame_on=False)
        for cell, picture, caption in zip(line, pictures, captions, strict=False):
            cell.imshow(picture)
            cell.set_xlabel(caption, fontsize=8)
        line[0].set_ylabel(textwrap.fill(label, 16), fontsize=8)
    return figure, axes


def _pixels(files: "pd.Series[str]") -> np.ndarray:
    return Images(pd.DataFrame({"file": files}))[range(len(files))]


def _samples(job: jobs.Draw) -> Figure:
    """Draw the first samples in their fixed order: nothing is picked for its looks."""
    assert job.spec
    rows = []
    for panel in job.panels:
        records = target_records(panel.result, panel.classifier)[: job.spec.images]
        if panel.result.row.info.kind == "attack":
            rows.append(("source", _pixels(records["source_file"]), records["label_name"].tolist()))
        captions = (records["label_name"] + "\n→ " + records["prediction_name"]).tolist()
        rows.append((panel.label, _pixels(records["file"]), captions))
    return _picture_grid(rows)[0]


def _gradcam(job: jobs.Draw) -> Figure:
    rows, last_source = [], None
    heats: list[Iterable[np.ndarray]] = []
    for panel in job.panels:
        arrays = np.load(str(panel.inspection))
        source, result = (arrays[key].transpose(0, 2, 3, 1) for key in ("source", "result"))
        blank = [""] * len(source)
        if (panel.result.experiment, panel.result.target) != last_source:
            rows += [("source", source, blank), ("source's Grad-CAM", source, blank)]
            heats += [[], arrays["source_heat"]]
        last_source = (panel.result.experiment, panel.result.target)
        rows.append((panel.label, result, blank))
        heats.append(arrays["result_heat"])
    figure, axes = _picture_grid(rows)
    for line, maps in zip(axes, heats, strict=True):
        for cell, heat in zip(line, maps, strict=False):
            cell.imshow(heat[0], cmap="inferno", alpha=0.55, vmin=0, vmax=1)
    return figure


def _histograms(job: jobs.Draw) -> Figure:
    figure, axes = _panels(len(job.panels), 3, 3, 1.9)
    for line, panel in zip(axes, job.panels, strict=True):
        records = target_records(panel.result, panel.classifier)[:HISTOGRAM_IMAGES]
        pictures = {"source": _pixels(records["source_file"]), "attacked": _pixels(records["file"])}
        for channel, (cell, colour) in enumerate(zip(line, CHANNELS, strict=True)):
            for name, pixels in pictures.items():
                counts = np.histogram(pixels[..., channel], 64, (0, 256), density=True)
                cell.stairs(*counts, color="black" if name == "source" else colour, label=name)
            cell.set(xlabel=f"{colour} value", yscale="log")
            cell.yaxis.set_major_formatter("{x:g}")
            cell.yaxis.set_minor_formatter("")
        line[0].set_ylabel(textwrap.fill(panel.label, 20))
    axes[0, 0].legend()
    return figure


def _window(cell: Axes, window: np.ndarray) -> None:
    cell.axvspan(*window, color="0.88", label=f"window in use, {window[0]} to {window[1]}")


def _angles(job: jobs.Draw) -> Figure:
    figure, ((cell,),) = _panels(1, 1, 6, 3.4)
    for panel in job.panels:
        arrays = np.load(str(panel.inspection))
        cell.plot(arrays["t"], arrays["angle"], label=panel.label)
    _window(cell, arrays["window"])
    cell.set(xlabel="t", ylabel="angle between forward and reverse latent, degrees")
    cell.invert_xaxis()
    cell.legend()
    return figure


def _mixing_step(job: jobs.Draw) -> Figure:
    figure, axes = _panels(len(job.panels), 1, 7, 2.8)
    for (cell,), panel in zip(axes, job.panels, strict=True):
        arrays = np.load(str(panel.inspection))
        found = mixing_step(arrays["t"], arrays["radius"], int(arrays["values"]))
        cell.plot(arrays["t"][:-1], found.shifts, label=f"largest shift at t = {found.peak}")
        reached = f"first reached at t = {found.crossing}" if found.crossing else "never reached"
        cell.axhline(
            found.threshold, color="C1", label=f"threshold {found.threshold:.2f}, {reached}"
        )
        _window(cell, arrays["window"])
        cell.set(title=panel.label, xlabel="t", ylabel="radius shift in 10 steps")
        cell.invert_xaxis()
        cell.legend()
    return figure


def _bars(job: jobs.Draw) -> Figure:
    assert job.table
    table = read_table(job.table)
    figure, ((cell,),) = _panels(1, 1, 7, 3.4)
    width, places = 0.8 / len(table.rows), np.arange(len(table.columns))
    for number, (labels, row) in enumerate(zip(table.rows, table.entries, strict=True)):
        heights = [entry.value or 0 for entry in row]
        bars = cell.bar(places + number * width, heights, width, label=" ".join(labels))
        cell.bar_label(bars, [entry.text for entry in row], fontsize=8)
    cell.set_xticks(places + 0.4 - width / 2, ["\n".join(labels) for labels in table.columns])
    figure.legend(loc="outside lower center", ncols=len(table.rows))
    return figure


def _distortion(job: jobs.Draw) -> Figure:
    figure, ((by_psnr, by_linf),) = _panels(1, 2, 5, 4)
    styles: dict[str, int] = {}
    for panel in job.panels:
        measures, method = read_measures(panel.result.measures), panel.result.row.method
        target = panel.result.target
        error, psnr, linf = (
            find_statistic(measures, target, measure).value for measure in ("error", "psnr", "linf")
        )
        label = None if method in styles else method
        number = styles.setdefault(method, len(styles))
        style = {"color": f"C{number}", "marker": MARKERS[number % len(MARKERS)], "alpha": 0.8}
        if (defended := find_statistic(measures, target + DEFENDED, "error").value) is not None:
            error, style = defended, style | {"facecolors": "none"}
            by_linf.set_title("hollow: behind DiffPure", loc="right", fontsize=8)
        by_psnr.scatter(psnr or np.nan, error, label=label, **style)
        by_linf.scatter(linf, error, **style)
    by_psnr.set(xlabel="mean PSNR, dB", ylabel="error on the target, %", ylim=(-3, 103))
    by_linf.set(xlabel="mean L∞, grey levels", ylim=(-3, 103))
    figure.legend(loc="outside right center")
    return figure


def _scale(job: jobs.Draw) -> Figure:
    """Draw the results by guidance scale.

    A pilot's trials are lines. Rows of the study with a scale of their own are markers.
    """
    labels = list(dict.fromkeys(panel.label for panel in job.panels))
    columns = min(3, len(labels))
    figure, axes = _panels(-(-len(labels) // columns), columns, 4, 3)
    cells = dict(zip(labels, axes.flat, strict=False))
    for panel in job.panels:
        cell, result = cells[panel.label], panel.result
        row = result.row
        if result.pilot:
            pilot = Pilot.read(result.pilot)
            trials = pd.DataFrame([each.model_dump() for each in pilot.trials])
            trials = trials.sort_values("scale")
            for number, measure in enumerate(SCALE_CURVES):
                shares = 100 * trials[measure].astype(float)
                cell.plot(trials["scale"], shares, f".-C{number}", label=SCALE_CURVES[measure])
            row = row.changed(**pilot.chosen)
        if (scale := row.settings.model_dump()["scale"]) is not None:
            measures = read_measures(result.measures)
            for number, measure in enumerate(SCALE_CURVES):
                share = find_statistic(measures, result.target, measure).value
                label = f"{SCALE_CURVES[measure]}, reported images"
                cell.plot(scale, np.nan if share is None else share, f"*C{number}", label=label)
        cell.set(title=panel.label, xlabel="guidance scale", ylabel="%", ylim=(-3, 103))
    for cell in axes.flat[len(labels) :]:
        cell.remove()
    legend = {line.get_label(): line for cell in cells.values() for line in cell.lines}
    figure.legend(legend.values(), map(str, legend), loc="outside lower center", ncols=2)
    return figure


KINDS: dict[str, Callable[[jobs.Draw], Figure]] = {
    "samples": _samples,
    "gradcam": _gradcam,
    "histograms": _histograms,
    "angles": _angles,
    "mixing-step": _mixing_step,
    "bars": _bars,
    "scale": _scale,
    "distortion": _distortion,
}
