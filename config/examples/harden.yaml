# Does training on hard images help? A classifier with 1,000 real images gets 1,000 more.
study: harden
diagnose: false

datasets:
  fashion:
    path: builtin:fashion
    limit: {train: 1000}
    # Fitted on these 1,000 training images and the 2,000 for validation.
    judge: {model: "builtin:judge-cnn", train: {epochs: 30}}
    holder: none

classifiers:
  cnn: {model: "builtin:small-cnn", train: {steps: 1000, augment: shift}}

diffusion:
  unclip: {path: "builtin:fashion-unclip"}

experiments:
  generate:
    targets: [cnn]
    per_category: 5 # for the report; retraining makes its own
    methods: [riskydiff, unguided]
    retrain: {seeds: 5, images: 1000, real: 1000, mixup: null}

notes:
  - >-
    The backbone was trained on 10,000 real images and the classifier on 1,000 of them, so generated
    images carry knowledge that the classifier never had. The arm `real` adds 1,000 more real images.
