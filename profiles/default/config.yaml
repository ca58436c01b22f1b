# Snakemake applies this to every run from the checkout, and `riskgen run` does everywhere.

# After a hard kill the next run goes on by itself. riskgen holds a lock of its own, which ends
# with its process.
nolock: true
rerun-incomplete: true

# riskgen tells from results/ whether a job's settings or code have changed. `params` and `code` would
# only repeat every download after an upgrade.
rerun-triggers: [mtime, input]

# The default solves an integer program before each job, which takes longer than many jobs do.
scheduler: greedy
# It weighs all the jobs that are ready each time one ends, and a study can have 20,000.
scheduler-subsample: 500
