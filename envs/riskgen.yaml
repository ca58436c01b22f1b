# The jobs' libraries, for --sdm conda, at the versions in constraints.txt.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - accelerate==1.16.0
      - clean-fid==0.1.35
      - diffusers==0.44.0
      - filelock==4.7.0
      - huggingface_hub==2.9.0
      - Jinja2==3.1.6
      - matplotlib==3.11.2
      - numpy==2.4.6
      - open_clip_torch==4.3.0
      - pandas==3.1.2
      - pillow==13.0.0
      - pyarrow==27.0.0
      - pyautoattack==0.2.0
      - pydantic==2.14.4
      - PyYAML==6.0.5
      - safetensors==0.8.0
      - scipy==1.17.1
      - timm==1.0.32
      - torch==2.14.1
      - torchmetrics==1.9.0
      - torchvision==0.29.1
      - transformers==5.27.1
