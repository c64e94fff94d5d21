"""A grid of tasks, datasets, starting policies, recipes and seeds: running it and reading it.

A study file becomes `grid.TaskGrid`s, and these become `jobs.Job`s. Each job's result is one
`table.Row`, and `report.StudyReport` rests on the rows alone.
"""
