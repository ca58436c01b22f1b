# docs/cluster.md explains this profile.
executor: slurm

# Your cluster's names. Where one is left out, SLURM's default applies.
default-resources:
  # slurm_account: my-lab
  # slurm_partition: cpu
  # max_minutes: 1440 # the partition's time limit
  # For GPU jobs alone. Where one is left out, they get what all jobs get.
  # gpu_partition: gpu
  # gpu_type: a100
  # gpu_account: my-lab-gpu
  # gpu_qos: gpu-long
  # gpu_constraint: a100|h100
  # gpu_gres: gpu:a100:1 # where GPUs are asked for by --gres; then leave out gpu_type
  tmpdir: system_tmpdir

jobs: 64 # in the queue at once
cores: 8 # at most, for one job or group of jobs
local-cores: 2 # downloads run on the submitting host

# A retry is a new submission with more memory and time, and goes on where the last one stopped.
retries: 3
keep-going: true
latency-wait: 60
slurm-requeue: true # after a pre-emption
# slurm-status-command: squeue # where sacct is installed but keeps no records

# Jobs of a few seconds share a submission.
groups:
  metrics: metrics
  table: tables
  figure: tables
  collect_samples: reporting
  collect_retraining: reporting
  collect_real_images: reporting
  collect_conditions: reporting
  export_labels: reporting
  export_failures: reporting
  provenance: reporting
  summary: reporting
  report_html: reporting
group-components:
  metrics: 8
  tables: 16
  reporting: 1000
