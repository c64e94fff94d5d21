"""Files that releases 0.1.0 to 0.3.0 wrote, which every later release must open."""

import json
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

import advisor
from advisor.cli import app
from support.reports import FORMAT_1, Page
from support.runs import logged

RECORDED = json.loads((FORMAT_1 / "recorded.json").read_text())
UNBROKEN = json.loads((FORMAT_1 / "unbroken.json").read_text())


@pytest.mark.parametrize("name", RECORDED["actions"])
def test_a_stored_policy_acts_as_it_did(name):
    policy = advisor.load_checkpoint(FORMAT_1 / name).policy
    actions = policy(np.array(RECORDED["observations"], np.float32))
    np.testing.assert_allclose(actions, RECORDED["actions"][name], atol=1e-6)
    found = json.loads(CliRunner().invoke(app, ["inspect", str(FORMAT_1 / name), "--json"]).stdout)
    assert (found["env"], found["critic"]["sizes"]) == ("Pendulum-v1", [4, 16, 16, 1])


def test_a_stored_diagnosis_is_read_without_loss():
    stored = json.loads((FORMAT_1 / "finetuned" / "diagnosis.json").read_text())
    diagnosis = advisor.Diagnosis.from_dict(stored)
    assert diagnosis.regime is advisor.Regime.INFERIOR and diagnosis.load[0].value == "relu"
    assert json.loads(json.dumps(diagnosis.to_dict())).items() >= stored.items()


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("finetuned", "The delivered policy scores -1,132.8, from -1,348.8 at the start"),
        ("finetuned/diagnosis.json", "Inferior: the policy is worse than its data"),
        ("pretrained", "A policy was pretrained, and scores -1,348.8"),
    ],
)
def test_a_stored_run_gives_a_report(tmp_path, name, said):
    assert said in Page(advisor.write_report(FORMAT_1 / name, tmp_path / "report.html")).text


@pytest.mark.parametrize("name", ["checkpoint.safetensors", "pretrained", "finetuned"])
def test_fine_tuning_goes_on_from_a_stored_policy(tmp_path, name):
    settings = {"recipe": "minimal", "steps": 30, "horizon": 10, "eval_episodes": 2}
    advisor.finetune(FORMAT_1 / name, out=tmp_path / "run", **settings)
    last = advisor.load_checkpoint(tmp_path / "run" / "last.safetensors").policy
    moved = last(np.array(RECORDED["observations"], np.float32)) - RECORDED["actions"][name]
    assert 1e-5 < np.abs(moved).max() < 0.1


@pytest.mark.parametrize("name", UNBROKEN)
def test_a_stopped_run_ends_as_an_unbroken_one_did(tmp_path, name):
    folder, expected = shutil.copytree(FORMAT_1 / name, tmp_path / "moved"), UNBROKEN[name]
    advisor.resume(folder)
    policy = advisor.load_checkpoint(folder / expected["file"]).policy
    actions = policy(np.array(RECORDED["observations"], np.float32))
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-4)
    assert [[line["event"], line["step"]] for line in logged(folder)] == expected["events"]


@pytest.mark.parametrize("name", ["finetuned", "pretrained"])
def test_resuming_a_finished_run_gives_its_stored_result(tmp_path, name):
    folder = shutil.copytree(FORMAT_1 / name, tmp_path / name)
    stored = json.loads((folder / "summary.json").read_text())
    shown = CliRunner().invoke(app, ["resume", str(folder)])
    assert shown.exit_code == 0 and f"{stored['final_return']:,.0f}"[:-1] in shown.stdout
    result = advisor.resume(folder)
    assert (result.steps, result.final_return) == (stored["steps"], stored["final_return"])
    actions = result.policy(np.array(RECORDED["observations"], np.float32))
    np.testing.assert_allclose(actions, RECORDED["actions"][name], atol=1e-6)


@pytest.mark.parametrize("name", ["finetuned", "pretrained"])
def test_an_unfinished_run_from_before_saves_is_told_how_to_go_on(tmp_path, name):
    folder = shutil.copytree(FORMAT_1 / name, tmp_path / name)
    (folder / "summary.json").unlink()
    shown = CliRunner().invoke(app, ["resume", str(folder)])
    assert shown.exit_code == 2 and "Start a new run from the policy" in shown.stderr
    assert logged(folder) == logged(FORMAT_1 / name)
