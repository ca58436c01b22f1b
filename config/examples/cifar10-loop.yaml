# The whole loop on photographs: fit a backbone, generate hard images, judge them, and fine-tune.
# docs/examples.md says where the files come from.
study: cifar10-loop

datasets:
  cifar10: {path: data/cifar10} # or download:cifar10

classifiers:
  resnet20: {model: "builtin:cifar-resnet20", weights: data/cifar10-resnets/resnet20-12fca82f.th}

diffusion:
  compact: {train: {kind: unclip, dataset: cifar10, width: 48, steps: 4000}}

experiments:
  generate:
    targets: [resnet20]
    per_category: 50
    methods: [riskydiff, unguided]
    retrain: {seeds: 3, train: {recipe: finetune, epochs: 1, lr: 1e-4}}
