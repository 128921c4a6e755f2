# What only the tests, the linters, the benchmarks and the Python package use. It is apart from
# environment.yml because PyTorch swaps GNU OpenMP for LLVM's, which hides faults of the former.
name: opmux-test
channels:
  - conda-forge
dependencies:
  - python 3.13.*
  - pytorch-cpu 2.14.*
  - transformers >=4.45
  - numpy >=2.2.5
  - pytest >=8
  - pytest-xdist >=3
  - nanobind >=2.4,<3
  - clang-format 22.*
  - clang-tools 22.*
  - clang-22
  - ruff >=0.14
  - mypy >=1.15
  - pip
  - pip:
      - expecttest >=0.3
      - numba >=0.60
      - torchao >=0.18,<0.19
      - triton >=3.5,<4
