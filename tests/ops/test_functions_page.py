"""docs/functions.md is current, and has every function that users of autograd libraries expect."""

import re
from pathlib import Path

from workbench import ops_table

PAGE = Path(__file__).parents[2] / "docs" / "functions.md"
EXPECTED = """
abs absolute acos acosh add amax amin angle append arccos arccosh arcsin arcsinh arctan arctan2
arctanh array_split asin asinh astype atan atan2 atanh atleast_1d atleast_2d atleast_3d
broadcast_to cbrt clip column_stack concat concatenate conj conjugate cos cosh cross cumprod
cumsum deg2rad degrees diag diagonal diff divide dot dsplit einsum exp exp2 expand_dims expm1 fabs
fft.fft fft.fft2 fft.fftn fft.fftshift fft.ifft fft.ifft2 fft.ifftn fft.ifftshift fft.irfft
fft.irfft2 fft.irfftn fft.rfft fft.rfft2 fft.rfftn fliplr flipud fmax fmin gradient hsplit hstack
hypot imag inner kron linalg.cholesky linalg.det linalg.eig linalg.eigh linalg.inv linalg.norm
linalg.pinv linalg.slogdet linalg.solve linalg.svd linspace log log10 log1p log2 logaddexp
logaddexp2 matmul max maximum mean min minimum mod moveaxis multiply nan_to_num negative outer pad
partition permute_dims positive pow power prod rad2deg radians ravel real real_if_close reciprocal
remainder repeat reshape roll rollaxis rot90 select sin sinc sinh sort split sqrt square squeeze
stack std subtract sum swapaxes tan tanh tensordot tile trace transpose tril triu true_divide var
vsplit vstack where
"""


def test_page_is_current():
    assert PAGE.read_text("utf-8") == ops_table.page(), f"Run `{ops_table.COMMAND}`."


def test_every_expected_function_is_listed():
    listed = set()
    for section in ops_table.page().split("\n## "):
        module, *lines = section.splitlines()
        for first_cell in (line.split("|")[1] for line in lines if line.startswith("| `")):
            listed |= {f"{module}.{name}" for name in re.findall(r"`(\w+)`", first_cell)}
    assert {f"numpy.{name}" for name in EXPECTED.split()} - listed == set()
