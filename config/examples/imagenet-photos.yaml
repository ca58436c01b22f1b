# Two pretrained ImageNet models under PGD, on a folder of synsets.
study: imagenet-photos

datasets:
  photos: {path: data/imagenet-photos}

classifiers:
  resnet18: {model: "timm:resnet18.a1_in1k"}
  vit: {model: "hf:google/vit-base-patch16-224"}

experiments:
  attack:
    targets: [resnet18, vit]
    transfer: [resnet18, vit]
    images: 48
    methods:
      pgd: {eps: 4/255, steps: 5}
