"""What each rule is told. A job holds only settings that change its result.

Every `Path` in a job is something it reads, which is how the workflow learns its inputs.
"""

# ruff: noqa: F403
from riskgen.study.jobs.assets import *
from riskgen.study.jobs.base import *
from riskgen.study.jobs.data import *
from riskgen.study.jobs.making import *
from riskgen.study.jobs.real import *
from riskgen.study.jobs.reporting import *
from riskgen.study.jobs.retraining import *
from riskgen.study.jobs.scoring import *
