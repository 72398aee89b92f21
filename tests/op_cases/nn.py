import numpy as np

import workbench as wb
from op_cases import case, positive
from workbench import nn


def real_case(name, function, *inputs):
    case(f"nn {name}", function, *inputs, complex=False)


def dropped(x):
    wb.random.seed(0)
    return nn.dropout(x, 0.3, training=True)


for function in (nn.relu, nn.sigmoid, nn.gelu, nn.softmax, nn.log_softmax, nn.logsumexp, dropped):
    real_case(function.__name__, function, (2, 3))
    real_case(f"{function.__name__} of 0-d", function, ())
    real_case(f"{function.__name__} of empty", lambda x, f=function: f(x)[..., None][:0], (0, 3))
real_case("gelu tanh", lambda x: nn.gelu(x, "tanh"), (2, 3))
for function in (nn.softmax, nn.log_softmax, nn.logsumexp):
    real_case(
        f"{function.__name__} axes", lambda x, f=function: (f(x, 0), f(x, (0, -1))), (2, 2, 3)
    )
real_case("logsumexp keepdims", lambda x: nn.logsumexp(x, 1, keepdims=True), (2, 3))

LABELS = np.array([[2, 0], [1, 1]])
for reduction in ("mean", "sum", "none"):
    real_case(
        f"cross_entropy {reduction}",
        lambda x, r=reduction: (
            nn.cross_entropy(x, LABELS, reduction=r),
            nn.cross_entropy(x[0].T, [2, 0], reduction=r),
            nn.cross_entropy(x[0, :, 0], 1, reduction=r),
        ),
        (2, 3, 2),
    )
real_case("cross_entropy of probabilities", nn.cross_entropy, (2, 3), positive(2, 3))

real_case("layer_norm", lambda x, w, b: nn.layer_norm(x, 4, w, b), (2, 4), (4,), (4,))
real_case("layer_norm of two axes", lambda x: nn.layer_norm(x, (2, 3)), (2, 2, 3))
real_case("conv2d", nn.conv2d, (2, 2, 3, 3), (2, 2, 2, 2), (2,))
real_case(
    "conv2d options",
    lambda x, w, b: nn.conv2d(x, w, b, (2, 1), (1, 2), (1, 2), groups=2),
    *((2, 3, 3), (4, 1, 2, 2), (4,)),
)
real_case("max_pool2d", lambda x: (nn.max_pool2d(x, 2), nn.max_pool2d(x, 3, 1, 1)), (1, 2, 4, 3))
for stride in (1, 2, 3):
    gradient = wb.grad(lambda x, s=stride: (nn.max_pool2d(x, 2, s, 1) ** 3).sum())
    real_case(f"max_pool2d gradient, stride {stride}", gradient, (1, 3, 3))
