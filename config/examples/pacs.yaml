# A ResNet-18 fine-tuned on paintings and scored on the other three domains.
study: pacs

datasets:
  pacs: {path: data/pacs, train_domains: [art_painting]}

classifiers:
  resnet18:
    model: timm:resnet18.a1_in1k
    train: {epochs: 8, lr: 1e-3}

experiments:
  attack:
    targets: [resnet18]
    images: 32
    methods:
      pgd: {eps: 2/255, steps: 5}
