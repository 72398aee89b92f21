"""Recording ordinary PyTorch code on a tape."""
