# The whole loop on photographs: make hard images from real ones with a pretrained DDPM, judge them,
# and fine-tune. docs/examples.md says where the files come from.
study: cifar10-loop
diagnose: false # the judge need not see all of CIFAR-10

datasets:
  cifar10: {path: data/cifar10} # or download:cifar10

classifiers:
  resnet20: {model: "builtin:cifar-resnet20", weights: data/cifar10-resnets/resnet20-12fca82f.th}
  resnet56: {model: "builtin:cifar-resnet56", weights: data/cifar10-resnets/resnet56-4bfd9763.th}

diffusion:
  ddpm: {path: google/ddpm-cifar10-32}

experiments:
  generate:
    targets: [resnet20]
    transfer: [resnet56]
    per_category: 30
    methods:
      riskydiff:
      unguided:
      floor: {retakes: [0, 2]}
    retrain:
      recipe: paper
      methods: [riskydiff, unguided]
      mixup: null
      trivialaugment: false
      train: {recipe: finetune, epochs: 1, lr: 1e-4}
