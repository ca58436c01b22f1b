"""Runs the jobs that write tables, figures and the report."""

from riskgen.runtime.files import atomic, write_text
from riskgen.steps import jobs
from riskgen.steps.context import Context
from riskgen.steps.report import writers
from riskgen.steps.report.latex import as_latex
from riskgen.steps.report.tables import build_table


def tabulate(job: jobs.Tabulate, context: Context) -> None:
    table = build_table(job)
    write_text(context.output.with_suffix(".md"), writers.as_markdown(table))
    write_text(context.output.with_suffix(".tex"), as_latex(table))
    write_text(writers.layout_file(context.output), table.model_dump_json())
    context.draft.write_text(writers.as_csv(table), encoding="utf-8")


def draw(job: jobs.Draw, context: Context) -> None:
    from riskgen.steps.report.figures import draw_figure

    figure = draw_figure(job)
    with atomic(context.output.with_suffix(".svg")) as draft:
        figure.savefig(draft, format="svg", dpi=130, metadata={"Date": None})
    figure.savefig(context.draft, dpi=130)


def report(job: jobs.Report, context: Context) -> None:
    from riskgen.steps.report.page.render import render_report

    root = context.output.parent
    page, findings = render_report(job, root)
    write_text(root / "work" / "findings.txt", findings)
    context.draft.write_text(page, encoding="utf-8")
