import hashlib
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import advisor
from advisor import demo, provenance
from advisor.cli import app
from support.reports import FORMAT_1, Page

ABC = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"  # FIPS 180-2, B.1


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("abc")


def test_a_name_is_hashed_as_the_file_that_would_be_loaded():
    write("a.npz", "run/policy.safetensors", "run/settings.json", "sac.zip")
    write("zoo/model.zip", "zoo/args.yml")
    for name in (Path("a.npz"), "run", "sac", "zoo"):
        found = provenance.fingerprints(checkpoint=name, a="module:name", b=len, c="no/such-v0")
        assert found == {"checkpoint": {"path": str(name), "size": 3, "sha256": ABC}}
    assert provenance.fingerprints(data="zoo")["data"]["size"] == 6
    assert provenance.fingerprints(2, a="a.npz")["a"]["sha256"] is None


def test_a_minari_id_is_hashed_as_the_listing_of_its_files(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "store")
    write(*(f"store/my/set-v0/data/{n}" for n in ("metadata.json", "main_data.hdf5", ".DS_Store")))
    listing = f"{ABC}  main_data.hdf5\n{ABC}  metadata.json\n"
    assert provenance.fingerprints(data="my/set-v0")["data"] == {
        "path": "my/set-v0", "size": 6, "sha256": hashlib.sha256(listing.encode()).hexdigest()
    }  # fmt: skip


def test_a_command_leaves_out_defaults_and_names_objects():
    options = {
        "data": {"rewards": np.zeros(2)}, "recipe": "auto", "seed": 0, "margin": 0, "env": None,
        "compile": False, "trust": True, "keys": {"rewards": "r"}, "hidden": (8, 8),
        "env_kwargs": {"g": np.float32(2)}, "score_range": np.array([-1, 0]), "on_progress": print,
    }  # fmt: skip
    assert provenance.command(["finetune", demo.controller], options) == (
        "advisor finetune '<controller>' --data '<dict>' --auto --margin 0 --no-compile --trust "
        """--key rewards=r --hidden 8,8 --env-kwargs '{"g": 2.0}' --score-range -1 0"""
    )


def test_a_command_spells_out_settings_that_are_objects():
    settings = {"reset": advisor.Reset(at=5), "actor_lr": np.float32(0.5)}
    assert provenance.command(["finetune"], {"settings": settings}) == (
        """advisor finetune --set 'reset.kind="full"' --set reset.at=5 --set reset.layers=1 """
        "--set reset.keep=0.8 --set reset.threshold=0.025 --set actor_lr=0.5"
    )


def test_the_command_repeats_the_diagnosis_and_json_restores_it():
    shutil.copy(FORMAT_1 / "checkpoint.safetensors", "my policy's.safetensors")
    advisor.collect(demo.gentle, demo.ENV, episodes=4, out="data", horizon=20)
    d = advisor.diagnose(
        "my policy's.safetensors", Path("data"), seed=3, episodes=3, score_range=(-200, 0)
    )
    np.testing.assert_allclose(d.dataset_returns, advisor.load_returns("data"))
    assert d.route and set(d.files) == {"checkpoint", "data"}
    again = json.loads(CliRunner().invoke(app, [*shlex.split(d.command)[1:], "--json"]).stdout)
    assert advisor.Diagnosis.from_dict(again) == d
    assert vars(advisor.Diagnosis.from_dict(json.loads(json.dumps(d.to_dict())))) == vars(d)
    text = Page(advisor.write_report(d)).text
    assert hashlib.sha256(Path("my policy's.safetensors").read_bytes()).hexdigest() in text
    assert f"Route {d.route}" in text


def test_a_huge_dataset_is_kept_as_quantiles():
    returns = np.random.default_rng(0).permutation(199 * 500 + 1)
    d = advisor.diagnose_returns([1, 2], returns, margin=1)
    assert d.dataset_returns == tuple(range(0, len(returns), 500))
