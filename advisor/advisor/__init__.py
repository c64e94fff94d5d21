"""Measure which offline-to-online recipe suits a checkpoint and a dataset, then run it.

Names are imported on first use, so that a diagnosis from returns alone never loads torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from advisor.collecting import collect as collect
    from advisor.collecting import rollout_returns as rollout_returns
    from advisor.diagnosing import diagnose as diagnose
    from advisor.diagnosing_trials import diagnose_returns as diagnose_returns
    from advisor.diagnosis import Diagnosis as Diagnosis
    from advisor.exporting import export as export
    from advisor.finetuning import finetune as finetune
    from advisor.forecasting import Forecast as Forecast
    from advisor.forecasting import forecast as forecast
    from advisor.inputs import load_checkpoint as load_checkpoint
    from advisor.offline_run import Pretrained as Pretrained
    from advisor.pretraining import pretrain as pretrain
    from advisor.progress import Progress as Progress
    from advisor.report import write_report as write_report
    from advisor.resuming import resume as resume
    from advisor.runs import Point as Point
    from advisor.runs import Run as Run
    from advisor.study.report import StudyReport as StudyReport
    from advisor.study.report import read_study as read_study
    from advisor.study.running import plan_study as plan_study
    from advisor.study.running import run_study as run_study
    from advisor.trials import read_returns as read_returns
    from advisor.tuning.opening import open_tuner as open_tuner
    from advisor.tuning.opening import reopen_tuner as reopen_tuner
    from advisor.tuning.tuner import Tuner as Tuner
    from advisor_evaluation import Regime as Regime
    from advisor_rl.checkpoints import Checkpoint as Checkpoint
    from advisor_rl.data import Dataset as Dataset
    from advisor_rl.data import load_dataset as load_dataset
    from advisor_rl.data import load_returns as load_returns
    from advisor_rl.errors import AdvisorError as AdvisorError
    from advisor_rl.errors import InputError as InputError
    from advisor_rl.errors import NoVerdictError as NoVerdictError
    from advisor_rl.errors import TrainingError as TrainingError
    from advisor_rl.recipe import Recipe as Recipe
    from advisor_rl.recipe import Reset as Reset

__version__ = "0.5.0"

_HOMES = {
    "advisor.collecting": ["collect", "rollout_returns"],
    "advisor.diagnosing": ["diagnose"],
    "advisor.diagnosing_trials": ["diagnose_returns"],
    "advisor.diagnosis": ["Diagnosis"],
    "advisor.exporting": ["export"],
    "advisor.finetuning": ["finetune"],
    "advisor.offline_run": ["Pretrained"],
    "advisor.pretraining": ["pretrain"],
    "advisor.progress": ["Progress"],
    "advisor.forecasting": ["Forecast", "forecast"],
    "advisor.report": ["write_report"],
    "advisor.resuming": ["resume"],
    "advisor.runs": ["Point", "Run"],
    "advisor.study.report": ["StudyReport", "read_study"],
    "advisor.study.running": ["plan_study", "run_study"],
    "advisor.tuning.opening": ["open_tuner", "reopen_tuner"],
    "advisor.tuning.tuner": ["Tuner"],
    "advisor.inputs": ["load_checkpoint"],
    "advisor.trials": ["read_returns"],
    "advisor_evaluation": ["Regime"],
    "advisor_rl.checkpoints": ["Checkpoint"],
    "advisor_rl.data": ["Dataset", "load_dataset", "load_returns"],
    "advisor_rl.errors": ["AdvisorError", "InputError", "NoVerdictError", "TrainingError"],
    "advisor_rl.recipe": ["Recipe", "Reset"],
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'advisor' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
