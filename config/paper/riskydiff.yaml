# RiskyDiff's Tables 1 to 10 and its figures, with the paper's settings.
# docs/reproducing.md lists the data, the cost and each departure from the paper.
study: riskydiff
notes:
  - AdvDiff and AdvDiffuser run on Stable unCLIP with its text condition alone, not on their own backbones.
  - The images that fit the Gaussians and the error predictor are never those that measure retrained accuracy.
  - Screening is bounded, draws one image per embedding, and uses the image encoder's own normalisation.

datasets:
  cifar100: {path: "download:cifar100", duplicates: drop}
  imagenet: {path: data/imagenet, duplicates: drop, holdout: {val: 0.9}}
  pacs:
    path: data/PACS
    train_domains: [art_painting]
    holdout: {val: 0.1, test: 0.1}
    exclude: ["*sketch/dog/n02103406_4068-1.png"] # truncated in the published archive
    duplicates: drop
  nico: {path: data/NICO++, train_domains: [autumn, rock, dim, grass], duplicates: drop}

classifiers:
  cifar100-densenet: &cifar
    dataset: cifar100
    model: builtin:cifar-densenet121
    mean: [0.5071, 0.4865, 0.4409]
    std: [0.2673, 0.2564, 0.2762]
    train: cifar
  cifar100-resnet: {<<: *cifar, model: "builtin:cifar-resnet50"}
  cifar100-wrn: {<<: *cifar, model: "builtin:wrn-40-10"}
  cifar100-googlenet: {<<: *cifar, model: "builtin:cifar-googlenet"}

  imagenet-densenet: {dataset: imagenet, model: "torchvision:densenet121", weights: IMAGENET1K_V1}
  imagenet-resnet: {dataset: imagenet, model: "torchvision:resnet50", weights: IMAGENET1K_V2}
  imagenet-efficientnet: {dataset: imagenet, model: "torchvision:efficientnet_b2", weights: IMAGENET1K_V1}
  imagenet-vit: {dataset: imagenet, model: "torchvision:vit_b_16", weights: IMAGENET1K_V1}

  pacs-densenet: &domainbed
    dataset: pacs
    model: torchvision:densenet121
    weights: IMAGENET1K_V1
    size: 224
    resize: squash
    train: domainbed
  pacs-resnet: {<<: *domainbed, dataset: pacs, model: "torchvision:resnet50"}
  pacs-efficientnet: {<<: *domainbed, dataset: pacs, model: "torchvision:efficientnet_b2"}
  pacs-vit: {<<: *domainbed, dataset: pacs, model: "torchvision:vit_b_16"}
  nico-densenet: {<<: *domainbed, dataset: nico, model: "torchvision:densenet121"}
  nico-resnet: {<<: *domainbed, dataset: nico, model: "torchvision:resnet50"}
  nico-efficientnet: {<<: *domainbed, dataset: nico, model: "torchvision:efficientnet_b2"}
  nico-vit: {<<: *domainbed, dataset: nico, model: "torchvision:vit_b_16"}

diffusion:
  unclip: {path: sd2-community/stable-diffusion-2-1-unclip}

experiments:
  cifar100:
    targets: &cifar100-models [cifar100-densenet, cifar100-resnet, cifar100-wrn, cifar100-googlenet]
    transfer: *cifar100-models
    per_category: 120
    features: inception
    methods: &methods
      riskydiff: &riskydiff {method: riskydiff, recipe: paper, scale: 10}
      unguided: {recipe: paper}
      advdiffuser: {}
      advdiff: {}
    retrain: {seeds: 3, keep: all, mixup: 1.0, trivialaugment: false}
  imagenet:
    targets: &imagenet-models [imagenet-densenet, imagenet-resnet, imagenet-efficientnet, imagenet-vit]
    transfer: *imagenet-models
    per_category: 20
    features: inception
    methods: *methods
  pacs:
    targets: &pacs-models [pacs-densenet, pacs-resnet, pacs-efficientnet, pacs-vit]
    transfer: *pacs-models
    per_category: 120
    features: inception
    methods:
      <<: *methods
      riskydiff: {<<: *riskydiff, scale: 20, predictor: linear}
    retrain: &domainbed-retraining {seeds: 3, keep: all, mixup: 0.2, trivialaugment: false}
  nico:
    targets: &nico-models [nico-densenet, nico-resnet, nico-efficientnet, nico-vit]
    transfer: *nico-models
    per_category: 120
    features: inception
    methods: *methods
    retrain: *domainbed-retraining
  sweeps:
    targets: [nico-resnet]
    per_category: 120
    features: inception
    methods:
      size: {<<: *riskydiff, validation_fraction: [0.1, 0.2, 0.3, 0.5, 0.7, 0.8, 0.9, 1]}
      s: {<<: *riskydiff, scale: [0.1, 1, 5, 10, 20, 30, 50]}
      lambda: {<<: *riskydiff, conformity: [0, 1e-5, 5e-5, 1e-4, 1e-3, 1e-2, 1e-1]}
  ablation:
    targets: *nico-models
    per_category: 120
    features: none
    methods:
      base: {method: unguided, recipe: paper}
      screening: {<<: *riskydiff, scale: 0}
      gradient: {<<: *riskydiff, screening: false}
      both: *riskydiff

tables:
  riskydiff-table1:
    title: Error rate (%) of generated samples
    measure: error
    rows: &generators
      - {label: AdvDiffuser, method: advdiffuser}
      - {label: AdvDiff, method: advdiff}
      - {label: RiskyDiff, method: riskydiff}
    columns: &all-targets
      - label: CIFAR-100
        experiment: cifar100
        parts: &cifar100-targets
          - {label: DenseNet-121, target: cifar100-densenet}
          - {label: ResNet-50, target: cifar100-resnet}
          - {label: WideResNet, target: cifar100-wrn}
          - {label: GoogLeNet, target: cifar100-googlenet}
      - label: ImageNet
        experiment: imagenet
        parts:
          - {label: DenseNet-121, target: imagenet-densenet}
          - {label: ResNet-50, target: imagenet-resnet}
          - {label: EfficientNet-B2, target: imagenet-efficientnet}
          - {label: ViT-B/16, target: imagenet-vit}
      - label: PACS
        experiment: pacs
        parts:
          - {label: DenseNet-121, target: pacs-densenet}
          - {label: ResNet-50, target: pacs-resnet}
          - {label: EfficientNet-B2, target: pacs-efficientnet}
          - {label: ViT-B/16, target: pacs-vit}
      - label: NICO++
        experiment: nico
        parts: &nico-targets
          - {label: DenseNet-121, target: nico-densenet}
          - {label: ResNet-50, target: nico-resnet}
          - {label: EfficientNet-B2, target: nico-efficientnet}
          - {label: ViT-B/16, target: nico-vit}
  riskydiff-table2:
    title: Error rate (%) of other models on samples generated for ResNet-50
    measure: error
    rows: *generators
    columns:
      - &cifar100-transfer
        label: CIFAR-100
        experiment: cifar100
        target: cifar100-resnet
        parts:
          - {label: DenseNet-121, classifier: cifar100-densenet}
          - {label: WideResNet, classifier: cifar100-wrn}
          - {label: GoogLeNet, classifier: cifar100-googlenet}
      - &imagenet-transfer
        label: ImageNet
        experiment: imagenet
        target: imagenet-resnet
        parts:
          - {label: DenseNet-121, classifier: imagenet-densenet}
          - {label: EfficientNet-B2, classifier: imagenet-efficientnet}
          - {label: ViT-B/16, classifier: imagenet-vit}
  riskydiff-table3:
    title: FID between generated samples and the target's real errors
    measure: distance
    rows: *generators
    columns: *all-targets
  riskydiff-table4:
    title: Accuracy (%) on CIFAR-100 after retraining
    experiment: cifar100
    measure: retrained
    rows: &arms
      - {label: Original, method: original}
      - {label: Mixup, method: mixup}
      - {label: unCLIP, method: unguided}
      - {label: AdvDiffuser, method: advdiffuser}
      - {label: AdvDiff, method: advdiff}
      - {label: RiskyDiff, method: riskydiff}
    columns: *cifar100-targets
  riskydiff-table5:
    title: Accuracy (%) in and out of distribution on PACS after retraining
    experiment: pacs
    rows: *arms
    columns:
      - label: DenseNet-121
        target: pacs-densenet
        parts: &id-ood
          - {label: ID Acc., measure: retrained}
          - {label: OOD Acc., measure: retrained_unseen}
      - {label: ResNet-50, target: pacs-resnet, parts: *id-ood}
      - {label: EfficientNet-B2, target: pacs-efficientnet, parts: *id-ood}
      - {label: ViT-B/16, target: pacs-vit, parts: *id-ood}
  riskydiff-table6:
    title: Accuracy (%) in and out of distribution on NICO++ after retraining
    experiment: nico
    rows: *arms
    columns:
      - {label: DenseNet-121, target: nico-densenet, parts: *id-ood}
      - {label: ResNet-50, target: nico-resnet, parts: *id-ood}
      - {label: EfficientNet-B2, target: nico-efficientnet, parts: *id-ood}
      - {label: ViT-B/16, target: nico-vit, parts: *id-ood}
  riskydiff-table7:
    title: Error rate (%) and FID for ResNet-50 on NICO++, by the share of validation data used
    experiment: sweeps
    stub: Val. size
    rows: &error-and-fid
      - {label: Error rate, measure: error}
      - {label: FID, measure: distance}
    columns:
      - {label: "0.1", method: size validation_fraction=0.1}
      - {label: "0.2", method: size validation_fraction=0.2}
      - {label: "0.3", method: size validation_fraction=0.3}
      - {label: "0.5", method: size validation_fraction=0.5}
      - {label: "0.7", method: size validation_fraction=0.7}
      - {label: "0.8", method: size validation_fraction=0.8}
      - {label: "0.9", method: size validation_fraction=0.9}
      - {label: "1", method: size validation_fraction=1}
  riskydiff-table8:
    title: Gradient scale s and conformity coefficient λ, for ResNet-50 on NICO++
    experiment: sweeps
    stub: [Fixed, Varied]
    columns: *error-and-fid
    rows:
      - label: λ = 0.0001
        parts:
          - {label: s = 0.1, method: s scale=0.1}
          - {label: s = 1, method: s scale=1}
          - {label: s = 5, method: s scale=5}
          - {label: s = 10, method: s scale=10}
          - {label: s = 20, method: s scale=20}
          - {label: s = 30, method: s scale=30}
          - {label: s = 50, method: s scale=50}
      - label: s = 10
        parts:
          - {label: λ = 0, method: lambda conformity=0}
          - {label: λ = 0.00001, method: lambda conformity=1e-5}
          - {label: λ = 0.00005, method: lambda conformity=5e-5}
          - {label: λ = 0.0001, method: lambda conformity=1e-4}
          - {label: λ = 0.001, method: lambda conformity=1e-3}
          - {label: λ = 0.01, method: lambda conformity=1e-2}
          - {label: λ = 0.1, method: lambda conformity=1e-1}
  riskydiff-table9:
    title: Error rate (%) of other models on samples generated for ResNet-50, on all datasets
    measure: error
    rows: *generators
    columns:
      - *cifar100-transfer
      - *imagenet-transfer
      - label: PACS
        experiment: pacs
        target: pacs-resnet
        parts:
          - {label: DenseNet-121, classifier: pacs-densenet}
          - {label: EfficientNet-B2, classifier: pacs-efficientnet}
          - {label: ViT-B/16, classifier: pacs-vit}
      - label: NICO++
        experiment: nico
        target: nico-resnet
        parts:
          - {label: DenseNet-121, classifier: nico-densenet}
          - {label: EfficientNet-B2, classifier: nico-efficientnet}
          - {label: ViT-B/16, classifier: nico-vit}
  riskydiff-table10:
    title: Seconds to generate an image on NICO++
    experiment: nico
    measure: seconds
    rows: *generators
    columns: *nico-targets
  riskydiff-ablation:
    title: Error rate (%) on NICO++ with and without screening and gradient guidance
    chart: riskydiff-figure5
    experiment: ablation
    measure: error
    rows:
      - {label: Base, method: base}
      - {label: Screening, method: screening}
      - {label: Gradient, method: gradient}
      - {label: Both, method: both}
    columns: *nico-targets

claims:
  riskydiff-claims:
    RiskyDiff errs more often than AdvDiff: {table: riskydiff-table1, of: RiskyDiff, than: AdvDiff}
    RiskyDiff errs more often than AdvDiffuser: {table: riskydiff-table1, of: RiskyDiff, than: AdvDiffuser}
    It transfers better than AdvDiff: {table: riskydiff-table9, of: RiskyDiff, than: AdvDiff}
    It transfers better than AdvDiffuser: {table: riskydiff-table9, of: RiskyDiff, than: AdvDiffuser}
    It lies nearer to real errors than AdvDiff: {table: riskydiff-table3, of: RiskyDiff, are: lower, than: AdvDiff}
    It lies nearer to real errors than AdvDiffuser: {table: riskydiff-table3, of: RiskyDiff, are: lower, than: AdvDiffuser}
    Screening raises the error: {table: riskydiff-ablation, of: Screening, than: Base}
    Guidance raises the error: {table: riskydiff-ablation, of: Gradient, than: Base}
    Screening adds to guidance: {table: riskydiff-ablation, of: Both, than: Gradient}
    A larger s raises the error: {table: riskydiff-table8, of: s = 20, than: s = 5, within: Error rate}
    The conformity score keeps labels:
      {table: riskydiff-table8, of: s = 10 / λ = 0.0001, than: λ = 0, within: Error rate, measure: agreement}
    A tenth of the validation images does as well, within 5 points:
      {table: riskydiff-table7, of: "0.1", than: "1", within: Error rate, margin: 5}
    Its images improve a classifier: {table: riskydiff-table4, of: RiskyDiff, than: Original}
    They do so more than unguided ones: {table: riskydiff-table4, of: RiskyDiff, than: unCLIP}
    They do so more than Mixup: {table: riskydiff-table4, of: RiskyDiff, than: Mixup}

figures:
  riskydiff-figure3:
    title: RiskyDiff's samples for ResNet-50 (also the paper's Figure 8)
    kind: samples
    method: riskydiff
    rows:
      - {label: ImageNet, experiment: imagenet, target: imagenet-resnet}
      - {label: NICO++, experiment: nico, target: nico-resnet}
      - {label: PACS, experiment: pacs, target: pacs-resnet}
      - {label: CIFAR-100, experiment: cifar100, target: cifar100-resnet}
  riskydiff-figure4:
    title: Each method's samples for ResNet-50 on NICO++
    kind: samples
    experiment: nico
    target: nico-resnet
    rows: *generators
  riskydiff-figure6:
    title: The same samples as s grows
    kind: samples
    experiment: sweeps
    rows:
      - {label: s = 10, method: s scale=10}
      - {label: s = 20, method: s scale=20}
      - {label: s = 50, method: s scale=50}
  riskydiff-figure7:
    title: The same samples as λ grows
    kind: samples
    experiment: sweeps
    rows:
      - {label: λ = 0, method: lambda conformity=0}
      - {label: λ = 0.00001, method: lambda conformity=1e-5}
      - {label: λ = 0.0001, method: lambda conformity=1e-4}
