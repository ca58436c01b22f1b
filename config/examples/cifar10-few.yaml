# What do generated images teach a classifier that has only 1,000 photographs?
# Every arm has flips, crops and TrivialAugment, and takes the same steps.
study: cifar10-few
diagnose: false # the judge need not see all of CIFAR-10

datasets:
  cifar10: {path: data/cifar10, limit: {train: 1000, val: 200}} # or download:cifar10

classifiers:
  cnn: {model: "builtin:judge-cnn", train: {steps: 2000, augment: crop, weight_decay: 0.05}}

diffusion:
  unclip: {path: "builtin:cifar10-unclip"}

experiments:
  generate:
    targets: [cnn]
    per_category: 5 # for the report; retraining makes its own
    features: none
    methods: {riskydiff: {steps: 4}, unguided: {steps: 4}}
    retrain: {images: 1500, mixup: null}
