"""A run as it goes: what it learns from, logs, evaluates, saves and delivers."""

import json
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from advisor.diagnosis import Diagnosis
from advisor.folders import RunFolder
from advisor.progress import OnProgress, Progress
from advisor.runs import Point, Run
from advisor.tuning.curve import Curve, Trial
from advisor.tuning.floor import Floor
from advisor.tuning.origin import Origin, not_stored
from advisor.tuning.plan import CLOSING_EVALUATIONS
from advisor_evaluation import decompose
from advisor_rl.data import Transitions
from advisor_rl.rollouts import Stream
from advisor_rl.training.analysis import Analysis
from advisor_rl.training.learner import Learner

LOG_EVERY = 250
_REPORT_EVERY = 50


@dataclass
class Standing:
    notes: list[str]
    diagnosed: list[float] | None
    """π0's returns for the curve's first point, if it has played. None once the log is open."""
    episodes: int = 0
    """Training episodes that have ended."""
    trail: list[np.ndarray] = field(default_factory=list)
    """The running episode's actions, and `seen` where they led: enough to retrace it."""
    seen: np.ndarray | None = None
    evaluation_due: bool = False
    played: list[float] = field(default_factory=list)
    """The returns so far of the trial that is under way."""
    stopped: str | None = None


class Course:
    """One thread at a time may use it."""

    def __init__(
        self,
        origin: Origin,
        learner: Learner,
        curve: Curve,
        standing: Standing,
        folder: RunFolder,
        report: OnProgress,
        stop_when: Callable[[Point], bool] | None,
    ) -> None:
        self.origin, self.learner, self.curve, self.standing = origin, learner, curve, standing
        self.folder, self._report, self._stop_when = folder, report, stop_when
        self._plan, self._analysis = origin.plan, Analysis(learner)
        self._floor = Floor(origin.plan.floor, origin.plan.on_floor, learner)
        self._evaluation_cost = origin.plan.eval_episodes * origin.horizon
        self.torn = False
        """Whether an exception left it between two states, so that it must not be saved."""

    @property
    def allowance(self) -> int:
        """The steps that training may take, after what the evaluations took and still need."""
        if (budget := self._plan.budget) is None:
            return self._plan.steps
        owed = (CLOSING_EVALUATIONS + (not self.curve.points)) * self._evaluation_cost
        overshoot = self.origin.slots - 1  # all slots step together
        return min(self._plan.steps, budget - self.curve.steps_spent - owed - overshoot)

    @property
    def trained(self) -> bool:
        return self.standing.stopped is not None or self.learner.replay.added >= self.allowance

    def open(self) -> None:
        """Log what is known before the first step."""
        known, self.standing.diagnosed = self.standing.diagnosed, None
        if known is not None:
            self._analyse()
        if known:
            initial = Trial("initial", self.curve.kept["initial"], Stream.DIAGNOSIS)
            self._add_point(initial, np.array(known))

    def take(self, step: Transitions) -> None:
        self.torn, standing = True, self.standing
        self.learner.observe(step)
        if isinstance(step.lasts, np.ndarray):
            standing.trail.append(step.actions[0])
            standing.seen = step.next_observations
            if step.lasts[0]:
                standing.episodes, standing.trail = standing.episodes + 1, []
        self._log_episodes()
        self.torn = False
        added, warmup = self.learner.replay.added, self.learner.recipe.warmup_steps
        if added <= warmup and added % _REPORT_EVERY < self.origin.slots:
            self._show("Warming up", added, warmup)

    def cut(self) -> None:
        """The running episode will not go on."""
        self.learner.replay.cut()
        self._log_episodes()
        self.standing.episodes, self.standing.trail = self.standing.episodes + 1, []

    def work(self) -> bool:
        """One update, if the steps so far have paid for it."""
        self.torn, learner = True, self.learner
        done, step = learner.work(), learner.step
        if done == "fit" and learner.fitted == learner.fit_updates:
            self._floor.refresh()
        elif done in ("update", "reset"):
            if done == "reset":
                self.folder.log("reset", step)
            if done == "reset" or step % self._plan.eval_every == 0:
                self.standing.evaluation_due = True
            if step % LOG_EVERY == 0 or step == self._plan.steps:
                self._analyse()
        self.torn = False
        if done == "fit" and learner.fitted % _REPORT_EVERY == 0:
            self._report(Progress("Fitting the critics", learner.fitted, learner.fit_updates))
        elif done in ("update", "reset") and (step % _REPORT_EVERY == 0 or step == self.allowance):
            self._show("Fine-tuning", step, self.allowance)
        return done is not None

    def trial(self) -> Trial | None:
        """What is to be played before training goes on, or before the run can finish."""
        curve, learner, standing = self.curve, self.learner, self.standing
        if not curve.points:
            return Trial("initial", curve.kept["initial"], Stream.DIAGNOSIS)
        if self.trained:
            if curve.points[-1].step == learner.step:
                if standing.evaluation_due:  # of a policy that has not learned: drop its episodes
                    standing.evaluation_due, standing.played = False, []
                self._report(Progress("Choosing the policy to deliver"))
                return curve.closing_trial()
        elif not standing.evaluation_due:
            return None
        elif self._plan.budget and not standing.played:
            spare = self._plan.budget - curve.steps_spent - learner.replay.added
            if spare < (CLOSING_EVALUATIONS + 1) * self._evaluation_cost:
                standing.evaluation_due = False
                return None
        return Trial("last", self.origin.described(learner.checkpoint()), Stream.DIAGNOSIS)

    def record(self, trial: Trial, returns: Sequence[float], steps: int) -> None:
        """Some episodes of a trial, or all of them."""
        standing, curve = self.standing, self.curve
        standing.played += returns
        curve.steps_spent += steps
        if len(standing.played) < self._plan.eval_episodes:
            return
        played, standing.played = np.array(standing.played), []
        if trial.stream is Stream.SELECTION:
            curve.scores[trial.name] = float(played.mean())
        elif trial.stream is Stream.DELIVERY:
            curve.delivered_return = float(played.mean())
        else:
            self._add_point(trial, played)

    def save(self) -> None:
        learner = self.learner.dump()
        self._log_episodes()
        state = {
            "origin": self.origin.dump(),
            "offline": self.learner.replay.offline_size,
            "learner": learner,
            "curve": self.curve.dump(),
            "standing": vars(self.standing) | {"trail": np.array(self.standing.trail)},
            "analysis": self._analysis.dump(),
            "floor": self._floor.dump(),
        }
        self.folder.save(state, self.learner.table, self.learner.replay.settled)

    @classmethod
    def restored(
        cls, saved: dict[str, Any], origin: Origin, learner: Learner, folder: RunFolder, *calls: Any
    ) -> Course:
        learner.restore(saved["learner"])
        folder.rewind(saved, learner.table)
        lists = {name: list(saved["standing"][name]) for name in ("notes", "trail", "played")}
        curve = Curve.restored(saved["curve"], not_stored(origin.name))
        course = cls(origin, learner, curve, Standing(**saved["standing"] | lists), folder, *calls)
        course._analysis.restore(saved["analysis"])
        course._floor.restore(saved["floor"])
        return course

    def finish(self) -> Run:
        curve, recipe, text = self.curve, self.learner.recipe, self.origin.diagnosis
        diagnosis = Diagnosis.from_dict(json.loads(text)) if text else None
        means, winner = [point.mean for point in curve.points], curve.winner
        terms = decompose(means, diagnosis.dataset.mean if diagnosis else None)
        assert curve.delivered_return is not None
        for name, kept in (("best", "best"), ("last", "last"), ("policy", winner)):
            if kept in curve.kept and curve.kept[kept].actor is not None:
                self.folder.keep(name, curve.kept[kept])
        run = Run(
            folder=self.folder.path,
            policy=curve.kept[winner],
            diagnosis=diagnosis,
            recipe=recipe.name,
            settings=recipe,
            steps=self.learner.step,
            initial_return=means[0],
            final_return=means[-1],
            best_return=terms.best,
            delivered_return=curve.delivered_return,
            delivered=winner,
            prior=terms.prior,
            stability=terms.stability,
            plasticity=terms.plasticity,
            evaluation_noise=statistics.mean(point.standard_error for point in curve.points),
            evaluation_steps=curve.steps_spent,
            stopped=self.standing.stopped,
            compiled=bool(self._plan.compile),
            seconds=self.folder.seconds,
            notes=tuple(self.standing.notes),
            curve=tuple(curve.points),
        )
        return replace(run, notes=run.notes + self.folder.finish(run.to_dict()))

    def _add_point(self, trial: Trial, returns: np.ndarray) -> None:
        self.torn, standing, own = True, self.standing, trial.name == "last"
        for name in self.curve.add(self.learner.step if own else 0, trial.policy, returns):
            self.folder.keep(name, trial.policy)
        point = self.curve.points[-1]
        self.curve.last_failed = self._floor.fails(point)
        self.folder.log("evaluation", **point._asdict())
        still_initial = self.origin.starts_as_given and not self.learner.step
        standing.evaluation_due = not own and not still_initial
        notes: list[str] = []
        if not standing.evaluation_due and not self.trained:
            action, notes = self._floor.judge(point)
            if action == "rollback":
                self.folder.log("rollback", point.step)
            elif action == "stop":
                standing.stopped = "floor"
        if own and not point.step and self.curve.kept["initial"].actor is None:
            replaced = self.learner.recipe.restarts or self.origin.cloned
            notes += [] if replaced else [_distilled(*self.curve.points[:2])]
        self.torn = False
        for text in notes:
            self._note(text)
        if self._stop_when and not self.trained and self._stop_when(point):
            standing.stopped = "callback"

    def _analyse(self) -> None:
        step, measured = self.learner.step, self._analysis.measure()
        if values := self.learner.metrics() | measured:
            self.folder.log("update", step, **values)
        if step and (sentence := self._analysis.divergence(measured)):
            self._note(f"Step {step:,}: {sentence}")

    def _log_episodes(self) -> None:
        replay = self.learner.replay
        for total in replay.episode_returns:
            self.folder.log("episode", replay.added, episode_return=total)
        replay.episode_returns.clear()

    def _note(self, text: str) -> None:
        """Show it now, and keep it for the summary."""
        self.standing.notes.append(text)
        self._report(Progress("Note", detail=text, lasting=True))

    def _show(self, stage: str, done: int, total: int) -> None:
        score = f", return {self.curve.points[-1].mean:,.1f}" if self.curve.points else ""
        self._report(Progress(stage, done, total, self.learner.recipe.name + score))


def _distilled(original: Point, clone: Point) -> str:
    return (
        f"The policy was distilled into a network that scores {clone.mean:,.1f}, "
        f"against its own {original.mean:,.1f}. Fine-tuning starts from that network."
    )
