# Trains the demo's two backbones, as they ship in src/riskgen/builtin/, on the training split alone.
# Change the dataset to fit backbones to your own images.
study: fashion-backbones

datasets:
  fashion: {path: "builtin:fashion"}

diffusion:
  fashion-unclip:
    train: {kind: unclip, dataset: fashion, size: 28, steps: 6000}
  fashion-ddpm:
    train: {kind: ddpm, dataset: fashion, size: 28, steps: 9000}
