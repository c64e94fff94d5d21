import shutil
from concurrent.futures import Future
from pathlib import Path

import pytest

from advisor.progress import silent
from advisor.study.folder import StudyFolder
from advisor.study.jobs import Job
from advisor.study.pool import local_workers
from advisor.study.scheduling import Schedule
from advisor.study.table import Kind, Names, Row, Status
from advisor.study.work import WorkerLostError


class Workers:
    """They die on the job called "fatal", and note what else was unrecorded as each job came."""

    slots = 3

    def __init__(self, folder):
        self.folder, self.begun, self.beside = folder, [], {}

    def submit(self, job):
        waiting = (each for each in self.begun if self.folder.rows[each].status == "waiting")
        self.beside[job.names.dataset] = {each.names.dataset for each in waiting}
        self.begun.append(job)
        future = Future()
        if job.names.dataset == "fatal":
            future.set_exception(WorkerLostError("It ran out of memory."))
        else:
            future.set_result(Row(job.key, job.names, Status.DONE, seconds=1))
        return future


def job(name, *needs, exclusive=False):
    return Job(Names(Kind.DATASET, "t", name), {"data": list(needs)}, exclusive=exclusive)


def schedule(*jobs):
    with StudyFolder.held(Path("out"), jobs) as folder:
        Schedule(folder, workers := Workers(folder), silent).run()
    return workers


def test_jobs_run_side_by_side_unless_they_need_each_other_or_share_a_robot():
    arm, free = job("arm", exclusive=True), job("free")
    beside = schedule(arm, job("leg", exclusive=True), free, job("after", free)).beside
    assert (
        beside["free"] == {"arm"} and "arm" not in beside["leg"] and "free" not in beside["after"]
    )


@pytest.mark.parametrize(("exclusive", "tries"), [(False, 3), (True, 1)])
def test_a_job_that_keeps_killing_its_worker_is_given_up(exclusive, tries):
    fatal = job("fatal", exclusive=exclusive)
    workers = schedule(fatal, child := job("child", fatal), job("grandchild", child), job("other"))
    statuses = [row.status for row in workers.folder.rows.values()]
    assert statuses == ["failed", "blocked", "blocked", "done"]
    assert workers.begun.count(fatal) == tries


def test_dead_workers_leave_no_file_open(monkeypatch):
    monkeypatch.setattr("sys.executable", shutil.which("false"))
    with local_workers(Path("jobs"), 1) as pool:
        before = len(list(Path("/dev/fd").iterdir()))
        for _ in range(3):
            assert "with status 1" in str(pool.submit(job("any")).exception())
        assert len(list(Path("/dev/fd").iterdir())) == before


@pytest.mark.parametrize(("deleted", "kept"), [(slice(1, 2), False), (slice(1, 3), True)])
def test_a_begun_job_starts_afresh_if_only_the_row_of_what_it_rests_on_is_deleted(deleted, kept):
    jobs = (data := job("data")), job("fatal", data)
    saved = schedule(*jobs).folder.home / jobs[1].folder
    saved.mkdir(parents=True)
    lines = Path("out/results.csv").read_text().splitlines(keepends=True)
    del lines[deleted]
    Path("out/results.csv").write_text("".join(lines))
    schedule(*jobs)
    assert saved.exists() == kept
