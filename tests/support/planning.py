"""Planning with no service."""

from headrace.base.settings import Settings
from headrace.jobs.errands import Crew
from headrace.storage.readers import workbench


def alone(settings=None):
    return Crew(workbench(settings or Settings()))
