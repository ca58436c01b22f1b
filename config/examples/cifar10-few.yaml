# Do hard images help a classifier that has only 2,000 photographs? Every arm has flips and crops.
study: cifar10-few
diagnose: false # the judge need not see all of CIFAR-10

datasets:
  cifar10: {path: data/cifar10, limit: {train: 2000}} # or download:cifar10

classifiers:
  cnn: {model: "builtin:judge-cnn", train: {epochs: 100, augment: crop, weight_decay: 0.05}}

diffusion:
  ddpm: {path: google/ddpm-cifar10-32}

experiments:
  generate:
    targets: [cnn]
    per_category: 60
    features: none
    methods: [riskydiff, unguided]
    retrain: {mixup: null, trivialaugment: false}
