# The demo. It needs no download. config/README.md explains each key.
study: demo
seed: 0

datasets:
  fashion: {path: "builtin:fashion"}

classifiers:
  cnn: {dataset: fashion, model: "builtin:small-cnn"}
  resnet: {dataset: fashion, model: "builtin:small-resnet"}

diffusion:
  unclip: {path: "builtin:fashion-unclip"}
  ddpm: {path: "builtin:fashion-ddpm"}

experiments:
  generate:
    dataset: fashion
    targets: [cnn, resnet]
    transfer: [cnn, resnet]
    per_category: 20
    methods:
      riskydiff: {diffusion: unclip}
      unguided: {diffusion: unclip}
      floor: {diffusion: unclip, retakes: [0, 2]} # unguided images plus pixel noise
    retrain: {seeds: 2, targets: [cnn], methods: [riskydiff, unguided], mixup: null}
  attack:
    dataset: fashion
    targets: [cnn]
    transfer: [resnet]
    images: 128
    methods:
      taigen: {diffusion: ddpm}
      reconstruction: {diffusion: ddpm}
      pgd: {eps: 8/255}
      mifgsm: {eps: 8/255}
      conditions: {} # poor light, blur, noise, tilt and the like
