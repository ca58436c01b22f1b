"""The steps of the workflow, in a folder for each file of workflow/rules.

In each folder, jobs.py says what a job is told, writes and costs, plan.py adds the jobs to a
study's graph, and the other files do the work.
"""
