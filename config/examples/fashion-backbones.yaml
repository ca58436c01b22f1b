# Trains the demo's two backbones with the settings of those in src/riskgen/builtin/, on train alone.
# Change the dataset to fit backbones to your own images.
study: fashion-backbones

datasets:
  fashion: {path: "builtin:fashion"}

diffusion:
  fashion-unclip:
    train: {kind: unclip, dataset: fashion, size: 28, steps: 6000}
  fashion-ddpm:
    train: {kind: ddpm, dataset: fashion, size: 28, steps: 9000}
