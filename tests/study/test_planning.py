import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import advisor
from advisor.study.grid import read_grid
from advisor.study.planning import plan_jobs
from advisor.study.sources import policy_source
from support.studies import study_file
from support.tasks import dial_data

PRETRAINED = "metrics = []", 'pretrainers = ["bc", "calql"]'
FRAGILE = 'env = "support.studies:fragile"'


def keys(*changes, more=""):
    return {str(row.names): row.job for row in advisor.plan_study(study_file(*changes, more=more))}


def changed(before, after):
    return {name for name in before if before[name] != after[name]}


def test_recipes_share_each_pretraining_and_each_diagnosis():
    more = 'dense_reward = "support.studies:dense"\ndatasets.r = {policy = "random", episodes = 3}'
    rows = advisor.plan_study(study_file(PRETRAINED, more=more), out="out")
    assert Counter(row.names.metric or row.names.kind for row in rows) == {
        "dataset": 1,
        "pretraining": 2 * 2,
        **dict.fromkeys(("return", "bc", "dense-proxy"), 2 * 3),
        "q-function": 2 * 2,  # a clone has no critic
        "run": 2 * 3 * 2 * 2,
    }
    assert not Path("out").exists()


def test_a_task_overrides_the_study_and_a_method_the_common_entries():
    more = """steps = 1e3
settings.critic_lr = 0.2
pretrain = {critics = 3, calql = {steps = 7, settings = {actor_lr = 0.3}}}
"""
    general = "eval_every = 15", "settings = {actor_lr = 0.1, critic_lr = 0.1}"
    (task,) = read_grid(study_file(PRETRAINED, general, more=more))
    assert (task.options["steps"], task.options["eval_every"]) == (1000, 100)
    assert task.options["settings"] == {"actor_lr": 0.1, "critic_lr": 0.2}
    assert task.pretrainers == {
        "bc": {"steps": 3, "hidden": [16, 16]},
        "calql": {"steps": 7, "hidden": [16, 16], "critics": 3, "settings": {"actor_lr": 0.3}},
    }


@pytest.mark.parametrize(
    ("more", "touched"),
    [
        ("steps = 3e1\ncompile = false\ndevice = 'cpu'\nseeds = [1, 0, 7]", "nothing"),
        ("steps = 31", "run"),
        ("margin = 2", "return|auto|anchored"),
        ("revisions.auto = 1", "auto"),
        ("pretrain.bc.steps = 4", "/ bc"),
        ("revisions.calql = 1", "/ calql"),
        ("horizon = 9", "dial"),
        ("revision = 1", "dial"),
    ],
)
def test_a_change_redefines_only_the_jobs_that_it_touches(more, touched):
    grid = ("metrics = []", f"metrics = []\n{PRETRAINED[1]}"), ('"replay"]', '"anchored", "auto"]')
    before = keys(*grid)
    expected = {name for name in before if any(word in name for word in touched.split("|"))}
    assert changed(before, keys(*grid, more=more)) == expected


def test_files_count_by_their_content_and_not_by_their_place():
    recipe, file = ('"replay"]', '"mine.toml"]'), Path("mine.toml")
    file.write_text('base = "replay"')
    before = keys(recipe)
    shutil.move("demos.npz", "moved.npz")
    file.write_text('base = "replay"  # as it was')
    assert keys(recipe, ("demos.npz", "moved.npz")) == before
    file.write_text('base = "replay"\noffline_share = 0.25')
    after = keys(recipe, ("demos.npz", "moved.npz"))
    assert changed(before, after) == {name for name in before if "mine.toml" in name}
    np.savez("demos.npz", **dial_data(0.4))
    assert changed(after, keys(recipe)) == set(before)


def test_code_beside_the_study_is_found_from_anywhere_and_counts_without_its_comments(tmp_path):
    code = tmp_path / "own_dial.py"
    file = study_file((FRAGILE, 'env = "own_dial:dial"')).absolute()
    found = []
    for ending in ("", "  # the same", "\nREWARD = 2"):
        code.write_text("from support.tasks import dial" + ending)
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(tmp_path.parent)
            found.append(advisor.plan_study(file)[0].job)
    assert found[0] == found[1] != found[2]


def test_a_zip_takes_its_statistics_along(real):
    source = policy_source("zoo/ppo-Hopper-v3/Hopper-v3.zip", real)
    names = [file.name for file in source.files]
    assert names == ["Hopper-v3.zip", "config.yml", "vecnormalize.pkl"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("step = 3", r"\[tasks.dial\]: There is no key step here. Did you mean steps\?"),
        ("steps = '30'", "steps is '30', but must be a whole number"),
        ("steps = true", "must be a whole number"),
        ("steps = nan", "must be a whole number"),
        ("eval-every = 1\neval_every = 2", "given twice"),
        ("seeds = [1, 1]", "different whole numbers"),
        ("seeds = 1e9", "1 to 1,000"),
        ("recipes = 'warmup'", "must be a list"),
        ("recipes = ['warm']", "no recipe called warm"),
        ("recipes = ['gone.toml']", "gone.toml does not exist"),
        ("settings.actor_rate = 1", "actor_rate"),
        ("settings.warmup_steps = 30", "Raise steps"),
        ("recipes = ['auto']\nsettings.algorithm = 'sac'", "goes on as TD3"),
        ("[tasks.p.datasets]\nx = 'demos.npz'\nseeds = 3", "datasets.seeds is 3, .*move its line"),
        ("revisions = {warmup = 1, replay = -1}", "revisions.replay is -1, but .* or more.$"),
        ("pretrainers = ['iql']", "one of bc, calql, rebrac"),
        ("pretrain.bc.critics = 4", "no key critics"),
        ("pretrainers = ['calql']\npretrain.settings.replay = 'append'", "only the agent's"),
        ("pretrainers = ['bc']\ncheckpoints.bc = 'agent.safetensors'", "both a checkpoint"),
        ("revisions.atuo = 1", "atuo, which is no recipe"),
        ("dense_margin = 1", "need dense_reward"),
        ("dense_reward = 'support.studies:gone'", "nothing called gone"),
        ("device = 'abacus'", "abacus"),
        ("env_kwargs.mass = 1", "mass"),
        ("datasets.x = 'gone.npz'", r"datasets.x\]: .*gone.npz does not exist"),
        ("datasets.x = 'D4RL/gone-v0'", "minari download D4RL/gone-v0"),
        ("datasets.x = 'agent.safetensors'", r"datasets.x\]"),
        ("datasets.x = {episodes = 3}", "exactly one of path, policy and mix"),
        ("datasets.x = {policy = 'random'}", "episodes is missing"),
        ("datasets.x = {policy = 'random', episodes = 2, noise = 1}", "takes only"),
        (
            "datasets.x = {policy = 'support.studies:half', episodes = 2, stochastic = true}",
            "noise",
        ),
        ("datasets.x.mix = ['x']", "no mixtures"),
        ("datasets.x.mix.demos = 21", "which has 20"),
        ("datasets.r = {policy = 'random', episodes = 2}\ndatasets.x.mix.r = 3", "which has 2"),
        ("checkpoints.x = 'demos.npz'", r"checkpoints.x\]"),
        ("[tasks.p]\nenv = 'Pendulum-v1'\npretrainers = ['bc']\ndatasets.x = 'demos.npz'", "3"),
        ("[tasks.p]\nenv = 'Pendulum-v1'", "There is no dataset"),
        ("[tasks.p]\ndatasets.x = 'demos.npz'", "no policy to start from"),
        ("[tasks.p]\npretrainers = ['bc']\ndatasets.x = 'demos.npz'", "names its environment"),
        ("steps = = 3", "not TOML"),
    ],
)
def test_a_mistake_is_named_before_any_work(mistake, message):
    with pytest.raises(advisor.InputError, match=message):
        advisor.run_study(study_file(more=mistake), out="out", workers=0)
    assert not Path("out").exists()


def test_what_may_be_a_robot_gets_one_job_at_a_time_and_no_random_action():
    robot = ("simulator = true\n", ""), ("metrics = []", "")
    jobs = plan_jobs(study_file(*robot), lambda _: None)
    assert all(job.exclusive and job.names.metric != "bc" for job in jobs)
    with pytest.raises(advisor.InputError, match="may be a robot"):
        keys(*robot, more="datasets.x = {policy = 'random', episodes = 2}")


def test_a_grid_past_the_limit_is_refused():
    datasets = "".join(f"datasets.d{i} = 'demos.npz'\n" for i in range(50))
    with pytest.raises(advisor.InputError, match="102,000 runs"):
        keys(more="seeds = 1000\n" + datasets)


def test_the_minari_grid_has_the_size_of_the_published_study():
    grid = read_grid(Path(__file__).parents[2] / "studies" / "minari.toml")
    assert sum(len(task.datasets) for task in grid) == 21
    assert sum(task.runs for task in grid) == 63 * 7 * 10
