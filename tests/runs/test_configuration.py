"""Settings from the command line and from a file."""

import json
import shlex

import pytest
from typer.testing import CliRunner

from advisor.cli.commands import app
from advisor_rl.checkpoints import save_checkpoint
from support.tasks import small_agent

FILE = """
checkpoint = "agent.safetensors"
env = "Pendulum-v1"
env-kwargs = { g = 3.0 }
horizon = 10
recipe = "warmup"
steps = 3e1
eval_episodes = 1
score_range = [-100, 0]
compile = false

[set]
warmup_steps = 7
agent = { actor_lr = 0.01, polyak = 0.2 }
"""


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_checkpoint(small_agent(observations=3), "agent.safetensors")
    (tmp_path / "run.toml").write_text(FILE)


def run(line):
    return CliRunner().invoke(app, shlex.split(line))


def test_the_command_line_wins_over_the_file_and_the_recorded_command_repeats_both(tmp_path):
    changes = "--set polyak=0.3 --set reset.kind=last-layers --set reset.at=5"
    result = run(f"finetune --config run.toml --steps 20 {changes} --out a")
    assert result.exit_code == 0, result.stderr
    first = json.loads((tmp_path / "a/settings.json").read_text())
    assert (first["steps"], first["options"]["env_kwargs"]) == (20, {"g": 3.0})
    assert (first["agent"]["actor_lr"], first["agent"]["polyak"]) == (0.01, 0.3)
    assert (first["recipe"]["warmup_steps"], first["recipe"]["reset"]["kind"]) == (7, "last-layers")
    assert run(first["command"].removeprefix("advisor") + " --out b").exit_code == 0
    assert (tmp_path / "a/last.safetensors").read_bytes() == (
        tmp_path / "b/last.safetensors"
    ).read_bytes()


def test_a_dry_run_shows_the_plan_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("advisor.forecasting._TIMED_SECONDS", 0.01)
    shown = run("finetune --config run.toml --dry-run --out a").stdout
    assert all(word in shown for word in ("warmup", "You chose it", "actor_lr=0.01", "about 0:00:"))
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ("--set actr_lr=1", "sets actr_lr, which is none of"),
        ("--set actor_lr=fast", "actor_lr must be float"),
        ("--set actor_lr", "NAME=VALUE"),
        ("--set warmup_steps.x=1", "warmup_steps must be int"),
        ("--precision half", "no precision half"),
        ("--on-floor retry", "rollback or stop"),
        ("--auto", "needs the dataset"),
        ("--config missing.toml", "does not exist"),
    ],
)
def test_a_mistake_is_named_before_any_work(extra, cause, tmp_path):
    result = run(f"finetune --config run.toml --out a {extra}")
    assert result.exit_code == 2 and cause in result.stderr and not (tmp_path / "a").exists()


def test_a_tilde_in_the_file_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "run.toml").write_text('out = "~/a"' + FILE)
    assert run("finetune --config run.toml").exit_code == 0
    assert (tmp_path / "home/a/summary.json").exists()


def test_a_setting_outside_its_table_is_pointed_there(tmp_path):
    (tmp_path / "run.toml").write_text("actor_lr = 0.1")
    result = run("finetune --config run.toml")
    assert result.exit_code == 2 and "[set]" in result.stderr
