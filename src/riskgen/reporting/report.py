"""report.html: one page that needs no network."""

import json
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from riskgen.data.verdicts import read_verdicts
from riskgen.reporting.findings import findings_of
from riskgen.reporting.gallery import gallery_of
from riskgen.reporting.model_tables import destroyed_accepted
from riskgen.reporting.pictures import data_url
from riskgen.reporting.records import find_figure, read_measures
from riskgen.reporting.retraining import gains
from riskgen.reporting.summary import Summary
from riskgen.reporting.table import padded
from riskgen.reporting.tables import MINIATURE
from riskgen.reporting.writers import read_table
from riskgen.study import jobs

# A paper's study has hundreds of rows. All are in the summary, the gallery and the tables.
MOST_DETAILED = 24


def render_report(job: jobs.Report, root: Path) -> str:
    pages = Environment(
        loader=PackageLoader("riskgen.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.globals |= {"padded": padded}
    findings, provenance = findings_of(job), json.loads(job.provenance.read_bytes())
    guided = {each.result.experiment for each in findings if not each.is_control}
    first = findings[: len(job.results)]
    main = [each for each in first if not (each.is_control and each.result.experiment in guided)]
    audits = {name: read_measures(file) for name, file in job.audits.items()}
    retrained = dict.fromkeys(run.experiment for run in job.runs)

    verdicts = read_verdicts(job.verdicts)
    unmatched = set(verdicts).difference(
        *(each.records()["sha256"] for each in findings if verdicts)
    )

    def picture(file: Path) -> str:
        return data_url(file.read_bytes(), "png")

    return pages.get_template("report.html").render(
        study=job.study,
        miniature=MINIATURE if job.miniature else None,
        assessments=Summary.model_validate_json(job.summary.read_bytes()).classifiers,
        findings=findings,
        main=main,
        detailed=main[:MOST_DETAILED],
        features=job.features,
        judges={name: find_figure(each, "", "real") for name, each in audits.items()},
        destroyed={name: destroyed_accepted(each) for name, each in audits.items()},
        gains={k: list(gains([r for r in job.runs if r.experiment == k])) for k in retrained},
        gallery=gallery_of(findings, verdicts, root) | {"study": job.study},
        unmatched_verdicts=len(unmatched),
        tables=[read_table(table) for table in job.tables],
        figures={title: picture(file) for title, file in job.figures.items()},
        scale_figure=job.scale_figure and picture(job.scale_figure),
        provenance=provenance,
        provenance_text=json.dumps(provenance, indent=1, ensure_ascii=False),
    )
