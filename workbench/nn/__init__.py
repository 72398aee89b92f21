"""The building blocks of neural networks, as functions with PyTorch's conventions."""

from workbench.nn.activations import dropout, relu, sigmoid
from workbench.nn.convolution import conv2d
from workbench.nn.gaussian import gelu
from workbench.nn.normalization import layer_norm
from workbench.nn.pooling import max_pool2d
from workbench.nn.probabilities import cross_entropy, log_softmax, logsumexp, softmax

__all__ = [
    "conv2d",
    "cross_entropy",
    "dropout",
    "gelu",
    "layer_norm",
    "log_softmax",
    "logsumexp",
    "max_pool2d",
    "relu",
    "sigmoid",
    "softmax",
]
