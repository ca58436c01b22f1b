# Does training on hard images help? A classifier with 1,000 real images gets 1,000 more.
study: harden

datasets:
  fashion:
    path: builtin:fashion
    limit: {train: 1000}
    # Fitted on these 1,000 training images and the 2,000 for validation.
    judge: {model: "builtin:judge-cnn", train: {epochs: 30}}
    holder: {model: "builtin:judge-cnn", train: {epochs: 30}} # on the 1,000 alone

classifiers:
  cnn: {model: "builtin:small-cnn", train: {epochs: 30}}

diffusion:
  unclip: {path: "builtin:fashion-unclip"}

experiments:
  generate:
    targets: [cnn]
    per_category: 50 # candidates in each round; an arm adds 250 of the 500, failures first
    methods:
      # With no classifier-free guidance, samples vary more.
      riskydiff: {cfg: 1, stop_below: 0.2, finishing_steps: 0}
      unguided: {cfg: 1}
    retrain: {seeds: 5, rounds: 4, images: 1000, real: 1000, trivialaugment: false}

notes:
  - >-
    The backbone was trained on 10,000 real images and the classifier on 1,000 of them, so generated
    images carry knowledge that the classifier never had. The arm `real` adds 1,000 more real images.
