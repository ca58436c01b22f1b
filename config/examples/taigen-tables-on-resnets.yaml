# TAIGen's Tables 4, 5 and 7 at a size that two cores can run, with small ResNets for the WideResNets.
# It changes the paper's study, so give both files:
#   snakemake --cores 2 --configfile config/paper/taigen.yaml config/examples/taigen-tables-on-resnets.yaml
study: taigen-resnets
threads: 1
only: [cifar10, purified]
# Each of these purifies every image hundreds to thousands of times.
skip: [spsa, square, joint, diff-bpda, autoattack]

datasets:
  cifar10: {path: data/cifar10, judge: none}

classifiers:
  cifar-small: {model: "builtin:cifar-resnet20", weights: data/cifar10-resnets/resnet20-12fca82f.th, train: null}
  cifar-large: {model: "builtin:cifar-resnet56", weights: data/cifar10-resnets/resnet56-4bfd9763.th, train: null}

experiments:
  cifar10: {images: 40}
  purified: {images: 40}

tables:
  taigen-table4:
    rows:
      - {label: ResNet-20, target: cifar-small, parts: &budgets [{label: 4/255, method: taigen eps=4/255}, {label: 8/255, method: taigen eps=8/255}]}
      - {label: ResNet-56, target: cifar-large, parts: *budgets}
