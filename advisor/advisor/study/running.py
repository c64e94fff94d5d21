"""Running a study, or listing what that would do."""

import os
from pathlib import Path

from advisor.interrupts import Interrupts
from advisor.options import at_least
from advisor.progress import OnProgress, Progress, silent
from advisor.study.cluster import ray_workers
from advisor.study.folder import StudyFolder
from advisor.study.planning import plan_jobs
from advisor.study.pool import local_workers
from advisor.study.report import StudyReport, read_study
from advisor.study.scheduling import Schedule, outstanding
from advisor.study.table import Row, Status
from advisor_rl.files import user_path
from advisor_rl.rollouts.workers import usable_cores

PathLike = str | os.PathLike[str]


def run_study(
    file: PathLike,
    *,
    out: PathLike,
    workers: int | None = None,
    ray: str | None = None,
    on_progress: OnProgress = silent,
) -> StudyReport:
    """Do those of the study's jobs that the folder `out` has no result for, and report on all.

    A job that fails raises nothing: see the report's `missing`.

    Args:
        file: the study's TOML file.
        workers: the most jobs at once, by default one a core. 0 does them in this process.
        ray: the address of a Ray cluster on which to do them, or "auto".
    """
    workers, path = at_least(1 if ray else 0, "workers", workers), _absolute(out)
    jobs = plan_jobs(user_path(file), on_progress)
    with Interrupts().handled(), StudyFolder.held(path, jobs) as folder:
        if outstanding(folder):
            count = usable_cores() if workers is None else workers
            home = folder.home
            try:
                with ray_workers(ray, home, workers) if ray else local_workers(home, count) as pool:
                    Schedule(folder, pool, on_progress).run()
            except (KeyboardInterrupt, SystemExit) as stop:
                stop.__notes__ = ["To go on, run the same command again."]
                raise
        on_progress(Progress("Writing the report"))
        report = read_study(path)
        report.write_page(path / "report.html")
        return report


def plan_study(
    file: PathLike, *, out: PathLike | None = None, on_progress: OnProgress = silent
) -> list[Row]:
    """Check the study, and give a row for each job as it stands in `out`. Nothing is written."""
    jobs = plan_jobs(user_path(file), on_progress)
    if out is None:
        return [Row(job.key, job.names, Status.WAITING) for job in jobs]
    return list(StudyFolder(_absolute(out), jobs).rows.values())


def _absolute(path: PathLike) -> Path:
    return user_path(path).resolve()
