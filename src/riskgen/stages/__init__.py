"""The body of each workflow rule: a function (job, context) that reads and writes files."""
