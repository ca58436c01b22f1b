# Trains the adapter that ships as builtin:cifar10-unclip, on 3,000 of CIFAR-10's training images.
# It ends up in results/cifar10-adapter/adapters/cifar10. On a GPU, raise `steps` and `batch_size`.
study: cifar10-adapter
diagnose: false

datasets:
  cifar10: {path: data/cifar10, judge: none}

diffusion:
  cifar10:
    path: google/ddpm-cifar10-32
    adapt: {dataset: cifar10, images: 3000}
