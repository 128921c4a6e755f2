# What `./dev docs` takes. It reads the sources, so it needs neither a compiler nor PyTorch.
name: opmux-docs
channels:
  - conda-forge
dependencies:
  - python 3.13.*
  - doxygen >=1.13,<2
  - pip
  - pip:
      - sphinx >=9,<10
      - myst-parser >=5,<6
      - furo >=2025.12,<2028
      - griffelib >=2,<3
