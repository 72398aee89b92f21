channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  # For the PyTorch lesson. On Linux, pip's build would bring gigabytes of CUDA.
  - pytorch-cpu>=2.13
