# Jobs import the riskgen package, so `riskgen` must be installed or on PYTHONPATH as well.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - pip:
      - accelerate>=1
      - clean-fid>=0.1.35
      - diffusers>=0.44
      - matplotlib>=3.9
      - open_clip_torch>=4.3
      - pandas>=3
      - pyarrow>=17
      - pyautoattack>=0.2
      - pydantic>=2.12
      - torch>=2.14
      - torchmetrics>=1.9
      - torchvision>=0.29
      - transformers>=5.27
