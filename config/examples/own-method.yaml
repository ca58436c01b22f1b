# Methods from a file of your own, beside the built-in ones. Run it from the top of the checkout.
study: own-method

datasets:
  fashion: {path: "builtin:fashion"}

classifiers:
  cnn: {model: "builtin:small-cnn"}

diffusion:
  unclip: {path: "builtin:fashion-unclip"}

experiments:
  generate:
    targets: [cnn]
    per_category: 10
    methods:
      hardest: {method: "python:config/examples/own_method.py:hardest_of", diffusion: unclip, tries: 4}
      margin: {method: riskydiff, loss: "python:config/examples/own_method.py:margin"}
      riskydiff:
      unguided:
  attack:
    targets: [cnn]
    images: 100
    methods:
      noise: {method: "python:config/examples/own_method.py:random_signs", eps: 8/255}
      pgd: {eps: 8/255}
