import json
import shlex
import subprocess
import sys

import minari
import numpy as np
import pytest
from typer.testing import CliRunner

import advisor
from advisor.cli import app
from advisor.recipes import find_recipe
from advisor_rl.checkpoints import save_checkpoint
from advisor_rl.training.learner import Learner
from support.tasks import dial_data, small_agent

DIAL = "--env support.tasks:dial --score-range -10 10"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_checkpoint(small_agent(lean=1.2), tmp_path / "agent.safetensors")
    save_checkpoint(small_agent(observations=3), tmp_path / "pendulum.safetensors")
    np.savez("data.npz", **dial_data(0.3))
    np.savez("nan.npz", **dial_data(0.3) | {"rewards": np.full(2000, np.nan)})
    np.savez("unlabelled.npz", **dial_data(0.3) | {"rewards": np.zeros(2000)})
    (tmp_path / "empty.zip").touch()
    (tmp_path / "cut.npz").write_bytes((tmp_path / "data.npz").read_bytes()[:5000])
    (tmp_path / "lfs.zip").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")


def run(line):
    return CliRunner().invoke(app, shlex.split(line))


def test_the_diagnosis_ends_with_a_command_that_runs():
    shown = run(f"diagnose agent.safetensors --data data.npz {DIAL} --simulator --seed 3").stdout
    assert shown.startswith("Superior") and "24 of 32" in shown
    dot, axis = (next(line for line in shown.splitlines() if mark in line) for mark in "●┼")
    assert dot.index("●") > axis.rindex("┼")
    command = shown.splitlines()[-1].strip().removeprefix("advisor ")
    result = run(command.replace("100000", "30"))
    assert result.exit_code == 0 and "= best" in result.stdout
    with open("runs/anchored/diagnosis.json") as file:  # noqa: PTH123
        assert json.load(file)["seed"] == 3


def test_json_is_one_object_even_if_the_environment_prints(tmp_path):
    (tmp_path / "noisy.py").write_text(
        "import os, gymnasium\n"
        "def make():\n"
        "    print('from Python'); os.write(1, b'from C')\n"
        "    return gymnasium.make('Pendulum-v1')\n"
    )
    line = "finetune pendulum.safetensors --env noisy:make --recipe minimal"
    arguments = [sys.executable, "-m", "advisor", *f"{line} --steps 9 --out run --json".split()]
    result = subprocess.run(arguments, capture_output=True, text=True)
    assert json.loads(result.stdout).keys() >= {
        "diagnosis", "recipe", "steps", "initial_return", "final_return", "best_return",
        "delivered_return", "prior", "stability", "plasticity",
    }  # fmt: skip
    assert "from C" in result.stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"absent.zip --data data.npz {DIAL}", "does not exist"),
        (f"empty.zip --data data.npz {DIAL}", "is empty"),
        (f"lfs.zip --data data.npz {DIAL}", "git lfs pull"),
        (f"agent.safetensors --data cut.npz {DIAL}", "cut off"),
        (f"agent.safetensors --data nan.npz {DIAL}", "NaN"),
        (f"pendulum.safetensors --data data.npz {DIAL}", "3"),
        ("pendulum.safetensors --data data.npz --env Pendulum-v1", "data.npz"),
        ("agent.safetensors --data data.npz --env Nowhere-v0", "No environment"),
        ("agent.safetensors --data data.npz --env CartPole-v1", "discrete"),
        ("agent.safetensors --data data.npz", "--env"),
        (f"agent.safetensors --data data.npz {DIAL} --env-kwargs [1]", "JSON object"),
        (f"agent.safetensors --data data.npz {DIAL} --margin -1", "margin"),
        (f"agent.safetensors --data data.npz {DIAL} --episodes 0", "--episodes"),
        (f"agent.safetensors --data data.npz {DIAL} --seed -1", "--seed"),
        (f"agent.safetensors --data data.npz {DIAL} --device cuda:99", "--device cpu"),
    ],
)
@pytest.mark.parametrize("command", ["diagnose", "finetune --auto --steps 10 --out run"])
def test_bad_input_gets_status_2_and_one_line(command, line, cause, tmp_path):
    result = run(f"{command} {line}")
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr and len(result.stderr.splitlines()) == 1
    assert not (tmp_path / "run").exists()


def test_no_verdict_gets_status_3():
    result = run(f"diagnose agent.safetensors --data unlabelled.npz {DIAL}")
    assert result.exit_code == 3 and result.stderr.startswith("No verdict")


@pytest.mark.parametrize("out", ["run", ".", "data.npz", "data.npz/below"])
def test_nothing_is_overwritten(out, tmp_path):
    line = f"finetune agent.safetensors {DIAL} --recipe minimal --steps 10 --out"
    assert run(f"{line} run").exit_code == 0
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    result = run(f"{line} {out}")
    assert result.exit_code == 2 and "--out" in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_an_interrupt_says_how_to_go_on(monkeypatch):
    def interrupt(learner):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "update", interrupt)
        result = run(f"finetune agent.safetensors {DIAL} --recipe minimal --steps 10 --out run")
    assert result.exit_code == 130 and result.stderr.startswith("Stopped.")
    assert run("inspect run/last.safetensors").exit_code == 0
    assert (
        json.loads(run(result.stderr.split("run: advisor ")[1] + " --json").stdout)["steps"] == 10
    )


def test_markup_and_control_codes_in_a_name_stay_text(tmp_path):
    name = "[bold]x\x1b[2J.npz"
    assert "[bold]x\\x1b[2J.npz" in run(f"inspect '{name}'").stderr
    (tmp_path / "data.npz").rename(name)
    assert "[bold]x\\x1b[2J.npz" in run(f"inspect '{name}'").stdout


def test_trials_from_a_spreadsheet_are_diagnosed(tmp_path):
    (tmp_path / "trials.csv").write_text("trial;return\n" + "1;-4,5\n2;-5,5\n" * 10)
    line = "diagnose --returns trials.csv --data data.npz --score-range -10 10"
    found = json.loads(run(f"{line} --json").stdout)
    assert (found["regime"], found["policy"]["mean"]) == ("inferior", -5)
    assert "--recipe anchored-replay" in run(line).stdout


def test_a_tilde_that_no_shell_has_seen_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "trials.csv").write_text("return\n4\n5\n")
    for line in (
        "diagnose --returns=~/trials.csv --data=~/trials.csv --margin 1",
        "collect pendulum.safetensors --env Pendulum-v1 --horizon 5 --episodes 1 --out=~/played",
        "pretrain bc --data data.npz --hidden 4 --steps 1 --out=~/cloned",
    ):
        assert run(line).exit_code == 0
    assert (tmp_path / "played").is_dir() and (tmp_path / "cloned").is_dir()
    assert not (tmp_path / "~").exists()


@pytest.mark.parametrize(
    ("filed", "typed", "chosen"),
    [
        ('recipe = "warmup"', "--auto", "auto"),
        ('auto = false\nrecipe = "warmup"', "--auto", "auto"),
        ("auto = true", "--recipe replay", "replay"),
        ('recipe = "warmup"', "--auto --recipe replay", None),
        ('auto = true\nrecipe = "warmup"', "", None),
    ],
)
def test_a_typed_recipe_wins_over_the_files(filed, typed, chosen, tmp_path, monkeypatch):
    def refuse(*inputs, recipe, **options):
        raise advisor.InputError(f"chose {recipe}")

    monkeypatch.setattr("advisor.finetuning.finetune", refuse)
    (tmp_path / "run.toml").write_text(filed)
    shown = run(f"finetune agent.safetensors --config run.toml --out run {typed}").stderr
    assert (f"chose {chosen}" if chosen else "either --auto or --recipe") in shown


def test_the_help_names_every_recipe():
    with pytest.raises(advisor.InputError) as refusal:
        find_recipe("unknown", steps=1)
    names = str(refusal.value).split("one of ")[1].split(", or")[0]
    assert names.replace(" ", "") in "".join(run("finetune --help").stdout.split())


def test_inspect_tells_data_from_checkpoints():
    data = json.loads(run("inspect data.npz --json").stdout)
    assert (data["episodes"], data["steps"], sum(data["histogram"]["counts"])) == (200, 2000, 200)
    assert data["mean_return"] == pytest.approx(3, abs=0.02)
    assert "█" in run("inspect data.npz").stdout
    assert "2 × 3 → 16 → 16 → 1" in run("inspect agent.safetensors").stdout


@pytest.mark.parametrize(("env", "width"), [("Pendulum-v1", 3), ("MountainCarContinuous-v0", 2)])
def test_minari_opens_and_replays_what_collect_wrote(env, width, tmp_path):
    save_checkpoint(small_agent(observations=width), tmp_path / "policy.safetensors")
    line = f"collect policy.safetensors --env {env} --horizon 30 --episodes 3 --out mine"
    assert run(f"{line} --stochastic").exit_code == 0
    dataset = minari.MinariDataset(tmp_path / "mine" / "data")
    assert (dataset.total_episodes, dataset.total_steps) == (3, 90)
    assert dataset.recover_environment().spec.max_episode_steps == 30
    totals = [episode.rewards.sum() for episode in dataset]
    assert advisor.load_dataset("mine").returns == pytest.approx(totals)
    found = json.loads(run("diagnose policy.safetensors --data mine --margin 50 --json").stdout)
    assert (found["env"], found["horizon"]) == (env, 30)
    assert run(line).exit_code == 2


def test_collect_keeps_dict_observations(tmp_path):
    def policy(observations):
        return observations[:, 2:4] - observations[:, :2]

    advisor.collect(policy, "PointMaze_UMaze-v3", episodes=2, horizon=5, out="maze")
    episode = minari.MinariDataset(tmp_path / "maze" / "data")[0]
    towards = episode.observations["desired_goal"] - episode.observations["achieved_goal"]
    np.testing.assert_allclose(episode.actions, towards[:-1].clip(-1, 1), atol=1e-6)


def test_the_demo_shows_three_regimes_and_learns(tmp_path):
    result = run("demo --out kept")
    assert all(f"\n{regime}:" in result.stdout for regime in ("Superior", "Comparable", "Inferior"))
    summary = json.loads((tmp_path / "kept" / "run" / "summary.json").read_text())
    assert summary["initial_return"] < -1000 and summary["delivered_return"] > -300
