"""The bridge to PyTorch. The rest of opmux does not need it."""
