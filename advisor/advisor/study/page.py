"""The study's HTML page."""

from collections.abc import Mapping
from itertools import cycle

import advisor
from advisor.report import canvas
from advisor.report.page import templates
from advisor.study import sections
from advisor.study.outcomes import SettingResults
from advisor.study.report import ALL, StudyReport

_MOST_PLOTS = 100


def render(report: StudyReport) -> str:
    recipes = dict.fromkeys(recipe for setting in report.settings for recipe in setting.runs)
    colours = dict(zip(recipes, cycle(canvas.RUNS)))
    begun = [setting for setting in report.settings if setting.ranking]
    regret = report.regret.get(ALL, [])
    content = {
        "version": advisor.__version__,
        "canvas": canvas,
        "headline": sections.headline(report),
        "extent": sections.extent(report),
        "missing": len(report.missing),
        "gaps": list(sections.gaps(report)),
        "findings": list(sections.findings(report)),
        "rankings_first": len(sections.tasks(report)) == 1,
        "overview": sections.overview(report),
        "colours": colours,
        "regret": regret,
        "reach": max((max(each.mean, each.high) for each in regret), default=0) or 1,
        "settings": [
            (sections.ranking(report, setting), i < _MOST_PLOTS and _curves(setting, colours))
            for i, setting in enumerate(begun)
        ],
    }
    return templates().get_template("study.html").render(content)


def _curves(setting: SettingResults, colours: Mapping[str, str]) -> str:
    axes = canvas.plot(5.0, 2.7)
    curves = {each.recipe: setting.mean_curve(each.recipe) for each in reversed(setting.ranking)}
    for recipe, curve in curves.items():
        axes.plot(*canvas.thinned(curve), color=colours[recipe], linewidth=1.6)
    if d := setting.diagnosis:
        for level, colour in (d.policy_return, canvas.POLICY), (d.data_return, canvas.DATA):
            axes.axhline(level or 0, color=colour, linewidth=1, linestyle="--")
    canvas.along_steps(axes, max(curve[0, -1] for curve in curves.values()))
    return canvas.image(axes)
