# TAIGen's Tables 1 to 8 and its figures, with the paper's settings.
# docs/reproducing.md lists the data, the cost and each departure from the paper.
study: taigen
notes:
  - TAIGen's ε is a budget for each step on the [-1, 1] scale and bounds nothing; read it beside PSNR and L∞.
  - TAIGen runs as one chain, with Equation 1's reverse step, and stops early on the attacked image as saved.
  - Success rates count every image, including those that the classifier got wrong before the attack.

datasets:
  imagenet: {path: data/imagenet, duplicates: drop}
  cifar10: {path: "download:cifar10", duplicates: drop}
  eyeglasses: &celeba {path: data/CelebAMask-HQ, attribute: Eyeglasses, duplicates: drop}
  smiling: {<<: *celeba, attribute: Smiling}
  gender: {<<: *celeba, attribute: Male}

classifiers:
  resnet: &imagenet {dataset: imagenet, model: "torchvision:resnet34", weights: IMAGENET1K_V1}
  efficientnet: {<<: *imagenet, model: "torchvision:efficientnet_b0"}
  googlenet: {<<: *imagenet, model: "torchvision:googlenet"}
  mnasnet: {<<: *imagenet, model: "torchvision:mnasnet0_5"}
  mobilenet: {<<: *imagenet, model: "torchvision:mobilenet_v3_small"}
  shufflenet: {<<: *imagenet, model: "torchvision:shufflenet_v2_x0_5"}
  squeezenet: {<<: *imagenet, model: "torchvision:squeezenet1_1"}
  vgg: {<<: *imagenet, model: "torchvision:vgg11"}
  mobilenet-v2: {<<: *imagenet, model: "torchvision:mobilenet_v2"}

  standard-r50: {<<: *imagenet, model: "torchvision:resnet50"}
  salman-r50: {dataset: imagenet, model: "torchvision:resnet50", weights: data/robustbench/Salman2020Do_R50.pt}
  salman-wrn: {dataset: imagenet, model: "torchvision:wide_resnet50_2", weights: data/robustbench/Salman2020Do_50_2.pt}
  engstrom-r50: {dataset: imagenet, model: "torchvision:resnet50", weights: data/robustbench/Engstrom2019Robustness.pt}
  mo-vit:
    dataset: imagenet
    model: timm:vit_base_patch16_224
    weights: data/robustbench/Mo2022When_ViT-B.pt
    resize: squash
    interpolation: bilinear
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]

  cifar-small: {dataset: cifar10, model: "builtin:wrn-28-10", train: cifar}
  cifar-large: {dataset: cifar10, model: "builtin:wrn-70-16", train: cifar}

  eyeglasses: &attribute {dataset: eyeglasses, model: "builtin:celeba-attribute", train: celeba}
  smiling: {<<: *attribute, dataset: smiling}
  gender: {<<: *attribute, dataset: gender}

diffusion:
  adm: {path: "https://openaipublic.blob.core.windows.net/diffusion/jul-2021/256x256_diffusion_uncond.pt"}
  ddpm: {path: google/ddpm-cifar10-32}
  celeba-ddpm: {path: google/ddpm-ema-celebahq-256}
  unclip: {path: sd2-community/stable-diffusion-2-1-unclip}

experiments:
  transfer:
    targets: [resnet, googlenet, mobilenet, vgg]
    transfer: [resnet, efficientnet, googlenet, mnasnet, mobilenet, shufflenet, squeezenet, vgg]
    images: 512
    features: none
    methods:
      pgd: {eps: 4/255, step_size: 0.4/255}
      autoattack: {eps: 4/255}
      adamsi: {eps: 4/255}
      taigen: &on-imagenet
        method: taigen
        diffusion: adm
        recipe: paper
        window: [80, 60]
        iterations: 20
        momentum: 1.2
        decoys: 500
      reconstruction: {diffusion: adm, recipe: paper}
  eyeglasses: &attribute-attack
    targets: [eyeglasses]
    images: 512
    features: none
    methods:
      bpda-eot: {eps: 8/255}
      taigen: &on-celeba {<<: *on-imagenet, diffusion: celeba-ddpm, t: 50, window: [20, 18], eps: 8/255}
      reconstruction: {diffusion: celeba-ddpm, recipe: paper, t: 50, window: [20, 18]}
  smiling: {<<: *attribute-attack, targets: [smiling]}
  gender: {<<: *attribute-attack, targets: [gender]}
  windows:
    targets: [gender]
    images: 512
    features: inception
    methods:
      reconstruction: {diffusion: celeba-ddpm, recipe: paper}
      taigen: {<<: *on-celeba, t: 100, eps: 4/255, window: [27-22, 21-17, 20-18]}
      one-step: {<<: *on-celeba, t: 100, window: 19}
  cifar10:
    targets: [cifar-small, cifar-large]
    images: 512
    features: none
    methods:
      reconstruction: &on-cifar {diffusion: ddpm, recipe: paper}
      stopped: {<<: *on-cifar, method: reconstruction, early_stopping: true}
      taigen: {<<: *on-cifar, eps: [4/255, 8/255], early_stopping: [false, true]}
  purified:
    targets: [cifar-small]
    images: 512
    features: none
    defence: {diffusion: ddpm, t: 100}
    images_per_shard: 16
    methods:
      spsa: {eps: 8/255}
      square: {eps: 8/255}
      joint: {eps: 8/255}
      diff-bpda: {eps: 8/255}
      autoattack: {eps: 8/255}
      taigen: {<<: *on-cifar, eps: [4/255, 8/255]}
  timing:
    targets: [mobilenet-v2]
    images: 1000
    features: none
    methods:
      aca: {diffusion: unclip}
      taigen: {<<: *on-imagenet, early_stopping: [false, true]}
  robust:
    targets: [salman-wrn]
    transfer: [standard-r50, salman-r50, engstrom-r50, mo-vit]
    images: 512
    features: none
    methods:
      taigen: *on-imagenet
  masks:
    targets: [resnet]
    transfer: [vgg]
    images: 512
    features: none
    methods:
      mask: {<<: *on-imagenet, attention_channels: [red, green, blue, all, none]}
      all-blocks: {<<: *on-imagenet, attention_blocks: all}
      no-masks: {<<: *on-imagenet, threshold: 1}
      all-steps: {<<: *on-imagenet, window: [100, 1]}

tables:
  taigen-table1:
    title: Attack success rate (%) on ImageNet, from the row's model to the column's
    experiment: transfer
    measure: error
    stub: [Source, Attack]
    rows:
      - label: ResNet
        target: resnet
        parts: &imagenet-attacks
          - {label: PGD, method: pgd}
          - {label: AutoAttack, method: autoattack}
          - {label: AdaMSI-FGM, method: adamsi}
          - {label: TAIGen, method: taigen}
      - {label: GoogLeNet, target: googlenet, parts: *imagenet-attacks}
      - {label: MobileNet, target: mobilenet, parts: *imagenet-attacks}
      - {label: VGG, target: vgg, parts: *imagenet-attacks}
    columns:
      - {label: ResNet, classifier: resnet}
      - {label: EfficientNet, classifier: efficientnet}
      - {label: GoogLeNet, classifier: googlenet}
      - {label: MNASNet, classifier: mnasnet}
      - {label: MobileNet, classifier: mobilenet}
      - {label: ShuffleNet, classifier: shufflenet}
      - {label: SqueezeNet, classifier: squeezenet}
      - {label: VGG, classifier: vgg}
      - &psnr {label: PSNR (dB), measure: psnr}
      - &linf {label: L∞ ×255, measure: linf}
  taigen-table2:
    title: Attack success rate (%) on CelebA-HQ attributes at ε = 8/255
    stub: [Attribute, Method]
    rows:
      - label: Eyeglasses
        experiment: eyeglasses
        parts: &celeba-attacks
          - {label: BPDA+EOT, method: bpda-eot}
          - {label: TAIGen, method: taigen}
      - {label: Smiling, experiment: smiling, parts: *celeba-attacks}
      - {label: Gender, experiment: gender, parts: *celeba-attacks}
    columns:
      - {label: Clean Acc., measure: clean_accuracy}
      - &asr {label: ASR, measure: error}
      - *psnr
      - *linf
  taigen-table3:
    title: Success (%) and image quality by window, on CelebA-HQ with T = 100
    experiment: windows
    stub: [Attack, Window]
    rows:
      - {label: Clean (reconstructed), method: reconstruction}
      - label: ε = 4/255
        parts:
          - {label: 27-22, method: taigen window=27-22}
          - {label: 21-17, method: taigen window=21-17}
          - {label: 20-18, method: taigen window=20-18}
      - {label: ε = 8/255, parts: [{label: "19", method: one-step}]}
    columns: [*asr, {label: FID, measure: distance}, *psnr, &ssim {label: SSIM (%), measure: ssim}, *linf]
  taigen-table4:
    title: White-box success (%) on CIFAR-10. Clean accuracy is that on reconstructions
    experiment: cifar10
    stub: [Model, ε]
    rows:
      - {label: WideResNet-28-10, target: cifar-small, parts: &budgets [{label: 4/255, method: taigen eps=4/255}, {label: 8/255, method: taigen eps=8/255}]}
      - {label: WideResNet-70-16, target: cifar-large, parts: *budgets}
    columns:
      - {label: Classifier Acc., method: reconstruction, measure: clean_accuracy}
      - {label: Clean Acc., method: reconstruction, measure: accuracy}
      - {label: Without early stopping, swept: early_stopping=false, parts: [*asr, *psnr, *linf]}
      - {label: With early stopping, swept: early_stopping=true, parts: [*asr, *psnr, *linf]}
      - {label: "Error with early stopping and no attack", method: stopped, measure: error}
  taigen-table5:
    title: Accuracy (%) behind DiffPure (t = 100) on CIFAR-10
    experiment: purified
    rows:
      - {label: SPSA, method: spsa}
      - {label: Square Attack, method: square}
      - {label: Joint Attack (Full), method: joint}
      - {label: Diff-BPDA, method: diff-bpda}
      - {label: AutoAttack, method: autoattack}
      - {label: "TAIGen, ε = 8/255", method: taigen eps=8/255}
      - {label: "TAIGen, ε = 4/255", method: taigen eps=4/255}
    columns: [{label: Robust Acc., measure: accuracy, defended: true}, *psnr, *linf]
  taigen-table6:
    title: Time on ImageNet with MobileNet-V2
    experiment: timing
    rows:
      - {label: ACA, method: aca}
      - {label: "TAIGen, without early stopping", method: taigen early_stopping=false}
      - {label: "TAIGen, with early stopping", method: taigen early_stopping=true}
    columns: [{label: Seconds an image, measure: seconds}, *asr, *psnr, *linf]
  taigen-table7:
    title: Image quality on CIFAR-10 at ε = 4/255 a step
    experiment: cifar10
    target: cifar-small
    stub: Images
    rows:
      - {label: Clean (reconstructed), method: reconstruction}
      - {label: Without early stopping, method: taigen eps=4/255 early_stopping=false}
      - {label: With early stopping, method: taigen eps=4/255 early_stopping=true}
    columns: [*psnr, *ssim, *linf]
  taigen-table8:
    title: Accuracy and success (%) on robust ImageNet models, from WideResNet-50-2 at ε = 4/255
    experiment: robust
    stub: Model
    rows:
      - {label: "R50, standard", classifier: standard-r50}
      - {label: "R50, Salman et al.", classifier: salman-r50}
      - {label: "WRN-50-2, Salman et al.", classifier: salman-wrn}
      - {label: "R50, Engstrom et al.", classifier: engstrom-r50}
      - {label: "ViT-B, Mo et al.", classifier: mo-vit}
    columns: [{label: Clean Accuracy, measure: clean_accuracy}, *asr, *psnr, *linf]
  taigen-masks:
    title: Which channels take the attention mask; the others take Grad-CAM's (section 3.4)
    experiment: masks
    stub: Attention on
    rows:
      - &red {label: Red, method: mask attention_channels=red}
      - &green {label: Green, method: mask attention_channels=green}
      - &blue {label: Blue, method: mask attention_channels=blue}
      - {label: All, method: mask attention_channels=all}
      - {label: None, method: mask attention_channels=none}
    columns: &mask-columns [*asr, {label: ASR on VGG, measure: error, classifier: vgg}, *psnr, *ssim, *linf]
  taigen-attention-blocks:
    title: Which blocks of the U-Net supply the attention mask (section 3.3)
    experiment: masks
    stub: Blocks
    rows:
      - {label: Middle, method: mask attention_channels=red}
      - {label: All, method: all-blocks}
    columns: *mask-columns
  taigen-parts:
    title: TAIGen without its masks, and without its window (sections 3.2 and 3.4)
    experiment: masks
    rows:
      - {label: As published, method: mask attention_channels=red}
      - {label: No masks, method: no-masks}
      - {label: All steps, method: all-steps}
    columns: *mask-columns

claims:
  taigen-claims:
    TAIGen transfers better than PGD: &transfers
      table: taigen-table1
      of: TAIGen
      than: PGD
      within: [EfficientNet, MNASNet, ShuffleNet, SqueezeNet] # which are never the source
    TAIGen transfers better than AutoAttack: {<<: *transfers, than: AutoAttack}
    TAIGen transfers better than AdaMSI-FGM: {<<: *transfers, than: AdaMSI-FGM}
    Its window does as well as all steps, within 5 points:
      {table: taigen-parts, of: As published, than: All steps, within: ASR, margin: 5}
    Its masks keep quality: {table: taigen-parts, of: As published, than: No masks, within: PSNR (dB)}
    Early stopping raises the success rate:
      {table: taigen-table4, of: With early stopping, than: Without early stopping, within: ASR}
    Early stopping keeps quality:
      {table: taigen-table7, of: With early stopping, than: Without early stopping, within: PSNR (dB)}
    It survives DiffPure better than AutoAttack: &survives
      {table: taigen-table5, of: "TAIGen, ε = 8/255", are: lower, than: AutoAttack, within: Robust Acc.}
    It survives DiffPure better than Diff-BPDA: {<<: *survives, than: Diff-BPDA}
    It survives DiffPure better than Square: {<<: *survives, than: Square Attack}
    It is ten times quicker than ACA:
      {table: taigen-table6, of: "TAIGen, without early stopping", are: lower, times: 10, than: ACA, within: Seconds an image}

figures:
  taigen-figure3:
    title: Pixel values before and after the attack, by the channel that takes the attention mask
    kind: histograms
    experiment: masks
    rows: [*green, *red, *blue]
  taigen-figure4:
    title: Angle between the forward and the reverse process on CIFAR-10
    kind: angles
    experiment: cifar10
    target: cifar-small
    images: 2
    rows:
      - {label: reconstruction, method: reconstruction}
      - &cifar-attack {label: TAIGen, method: taigen eps=8/255 early_stopping=false}
  taigen-figure5:
    title: CIFAR-10 images attacked at ε = 8/255
    kind: samples
    experiment: cifar10
    target: cifar-small
    rows: [*cifar-attack]
  taigen-figure6:
    title: Grad-CAM for the true class
    kind: gradcam
    images: 4
    rows:
      - label: CelebA-HQ
        experiment: gender
        parts: &before-and-after
          - {label: reconstruction, method: reconstruction}
          - {label: TAIGen, method: taigen}
      - {label: ImageNet, experiment: transfer, target: resnet, parts: *before-and-after}
  taigen-mixing-step:
    title: The mixing step, beside the window in use
    kind: mixing-step
    rows:
      - {label: CIFAR-10, experiment: cifar10, target: cifar-small, method: taigen eps=8/255 early_stopping=false}
      - {label: CelebA-HQ, experiment: gender, method: taigen}
      - {label: ImageNet, experiment: transfer, target: resnet, method: taigen}
