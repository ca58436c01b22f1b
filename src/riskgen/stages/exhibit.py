"""Tables, figures and the report."""

from riskgen.reporting import writers
from riskgen.reporting.latex import as_latex
from riskgen.reporting.tables import build_table
from riskgen.runtime.files import write_text
from riskgen.stages.context import Context
from riskgen.study import jobs


def tabulate(job: jobs.Tabulate, context: Context) -> None:
    table = build_table(job)
    write_text(context.output.with_suffix(".md"), writers.as_markdown(table))
    write_text(context.output.with_suffix(".tex"), as_latex(table))
    write_text(writers.layout_file(context.output), table.model_dump_json())
    context.draft.write_text(writers.as_csv(table), encoding="utf-8")


def draw(job: jobs.Draw, context: Context) -> None:
    from riskgen.reporting.figures import draw_figure

    draw_figure(job).savefig(context.draft, dpi=130)


def report(job: jobs.Report, context: Context) -> None:
    from riskgen.reporting.report import render_report

    context.draft.write_text(render_report(job, context.output.parent), encoding="utf-8")
