"""All that the page knows about one of the study's models."""

from dataclasses import dataclass

from riskgen.steps import jobs
from riskgen.steps.report.page.conditions import Sweep
from riskgen.steps.report.page.hardening import moved_answers
from riskgen.steps.report.page.image_sets import ImageSet
from riskgen.steps.report.page.judge import Judge
from riskgen.steps.report.page.made import Made
from riskgen.steps.report.page.real import Real
from riskgen.steps.report.summary import Assessment


@dataclass(frozen=True)
class Subject:
    name: str
    dataset: str
    assessment: Assessment
    real: Real
    sweeps: list[Sweep]
    made: list[Made]  # on purpose to fool it, and what those are compared with
    judge: Judge | None
    hardening: ImageSet | None

    @classmethod
    def of(cls, name: str, assessment: Assessment, made: list[Made], job: jobs.Report) -> "Subject":
        best, model = assessment.best_retrained, job.models[name]
        real = Real(name, job, retrained := job.summary.parent / best.run if best else None)
        hardening = None
        if best and retrained and best.by_condition:
            runs = (run for run in job.runs if run.target == name)
            untouched = next(run for run in runs if run.augmentation == "untouched")
            hardening = moved_answers(real, untouched.folder, retrained)
        sweeps = [Sweep(each, real) for each in job.sweeps if each.target == name]
        own = [
            each
            for each in made
            if each.result.target == name and each.result.row.method != "conditions"
        ]
        judge = Judge.of(name, model)
        return cls(name, model.dataset, assessment, real, sweeps, own, judge, hardening)

    @property
    def image_sets(self) -> list[ImageSet]:
        """List the sets of the model's real images."""
        changed = [each.images for each in self.sweeps]
        return [self.real.images, *changed, *([self.hardening] if self.hardening else [])]

    @property
    def experiments(self) -> dict[str, list[Made]]:
        """Group the model's results by experiment, with the baselines last in each."""
        rows = sorted(self.made, key=lambda each: each.is_baseline)
        names = dict.fromkeys(each.result.experiment for each in self.made)
        return {name: [each for each in rows if each.result.experiment == name] for name in names}
