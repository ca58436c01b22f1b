usage:
  mandatory-flags:
    desc: None. Without `--configfile STUDY.yaml` the demo runs. Install the package first, with `pip install .`
  software-stack-deployment:
    conda: true
  report: true
