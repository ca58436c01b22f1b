# TAIGen with a pretrained DDPM on CIFAR-10. docs/examples.md says where the files come from.
study: cifar10
diagnose: false # the judge need not see all of CIFAR-10

datasets:
  cifar10: {path: data/cifar10} # or download:cifar10

classifiers:
  resnet20: {model: "builtin:cifar-resnet20", weights: data/cifar10-resnets/resnet20-12fca82f.th}
  resnet56: {model: "builtin:cifar-resnet56", weights: data/cifar10-resnets/resnet56-4bfd9763.th}

diffusion:
  ddpm: {path: google/ddpm-cifar10-32}

experiments:
  attack:
    targets: [resnet20]
    transfer: [resnet56]
    images: 64
    methods:
      taigen-paper: {method: taigen, recipe: paper}
      reconstruction: {recipe: paper}
      pgd: {eps: 8/255}
      mifgsm: {eps: 8/255}
