# RiskyDiff as published, on photographs: draw an embedding, screen it, and generate a new image.
# docs/examples.md says where the files come from.
study: cifar10-riskydiff
diagnose: false # the judge need not see all of CIFAR-10

datasets:
  cifar10: {path: data/cifar10, limit: {train: 500, val: 500, test: 300}} # or download:cifar10

classifiers:
  resnet20: {model: "builtin:cifar-resnet20", weights: data/cifar10-resnets/resnet20-12fca82f.th}
  resnet56: {model: "builtin:cifar-resnet56", weights: data/cifar10-resnets/resnet56-4bfd9763.th}

diffusion:
  unclip: {path: "builtin:cifar10-unclip"}

experiments:
  fast:
    targets: &target [resnet20]
    transfer: &other [resnet56]
    per_category: 10
    features: none
    methods: [riskydiff, unguided]
  paper:
    targets: *target
    transfer: *other
    per_category: 3
    features: none
    methods: {riskydiff: {recipe: paper}}
