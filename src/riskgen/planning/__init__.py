"""From a study to the jobs that the rules run. Imports no torch."""
