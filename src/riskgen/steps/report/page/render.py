"""Puts the page together from its templates."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from riskgen.steps import jobs
from riskgen.steps.report.page import words
from riskgen.steps.report.page.answers import answers_about, findings_text
from riskgen.steps.report.page.catalogue import catalogue_of
from riskgen.steps.report.page.made import made_sets
from riskgen.steps.report.page.pictures import as_text
from riskgen.steps.report.page.subject import Subject
from riskgen.steps.report.page.verdicts import about_unmatched, review_state
from riskgen.steps.report.summary import Summary
from riskgen.steps.report.table import padded
from riskgen.steps.report.tables import MINIATURE
from riskgen.steps.report.writers import read_table


class Rendered(NamedTuple):
    page: str
    findings: str  # the first screen as plain text


def render_report(job: jobs.Report, root: Path) -> Rendered:
    summary, made = Summary.model_validate_json(job.summary.read_bytes()), made_sets(job)
    subjects = [Subject.of(name, each, made, job) for name, each in summary.classifiers.items()]
    sets = [images for each in subjects for images in each.image_sets]
    sets += [each.images for each in made]
    tables = [read_table(table) for table in job.tables]
    of_a_paper = any(table.section == "paper" for table in tables)
    provenance = json.loads(job.provenance.read_bytes())
    unmatched = about_unmatched(job, made)
    page = _templates().get_template("report.html")
    text = page.render(
        study=job.study,
        miniature=MINIATURE if job.miniature else None,
        of_a_paper=of_a_paper,
        subjects=subjects,
        made=made,
        tables=tables,
        figures={title: _drawing(file) for title, file in job.figures.items()},
        scale_figure=job.scale_figure and _drawing(job.scale_figure),
        provenance=provenance,
        provenance_text=json.dumps(provenance, indent=1, ensure_ascii=False),
        unmatched_verdicts=unmatched,
        catalogue=catalogue_of(sets),
        review=review_state(job.verdicts, root),
        modules=_modules(),
    )
    caveat = f"{MINIATURE}\n" if job.miniature else ""
    findings = findings_text(subjects, brief=of_a_paper)
    return Rendered(text, caveat + findings + "".join(f"{each}\n" for each in unmatched))


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("riskgen.steps.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    templates.globals |= {"padded": padded, "answers_about": answers_about}
    templates.filters |= {
        each.__name__: each for each in (words.percent, words.counted, words.points)
    }
    return templates


def _modules() -> dict[str, str]:
    """Return an import map, by which the scripts import each other inside one file."""
    folder = files("riskgen.steps.report") / "templates" / "scripts"
    return {
        file.name.removesuffix(".js"): f"data:text/javascript;base64,{as_text(file.read_bytes())}"
        for file in sorted(folder.iterdir(), key=lambda file: file.name)
    }


def _drawing(figure: Path) -> dict[str, Any]:
    """Return the SVG beside a figure, whose text the browser draws in its own fonts."""
    content = figure.with_suffix(".svg").read_bytes()
    return {"url": f"data:image/svg+xml;base64,{as_text(content)}", "photos": b"<image" in content}
