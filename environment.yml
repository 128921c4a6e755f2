# What building and running opmux takes. The product needs neither Python nor PyTorch.
name: opmux
channels:
  - conda-forge
dependencies:
  # The oldest C++ runtime that an installed opmux supports.
  - gxx_linux-64 12.*
  - sysroot_linux-64 2.34.*
  - cmake >=3.25,<5
  - ninja >=1.11
  - ccache >=4.8
  - patchelf >=0.18
  - onednn >=3.13,<4 omp*
  - libhwy >=1.4,<2
  - libboost-headers >=1.91,<2
  - tomlplusplus >=3.3,<4
  - cli11 >=2.4,<3
  - dlpack >=1.3,<2
  - nlohmann_json >=3.11,<4
  - miniz >=3,<4
  - libdeflate >=1.19,<2
  - xxhash >=0.8,<1
  - gtest >=1.15,<2
  - gmock >=1.15,<2
