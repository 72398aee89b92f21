"""Compiling CUDA C with NVRTC, and loading it on the current device.

`cupy.RawModule` would do both, but it always adds `-ftz=true`, which turns subnormal numbers into
zero, and it keeps every module loaded for ever.
"""

from collections.abc import Iterable
from typing import Any

from workbench.codegen.scalar import Unsupported
from workbench.core.gpu.runtime import modules

# IEEE arithmetic, as NumPy's: `a * b + c` rounds twice.
OPTIONS = ("--ftz=false", "--fmad=false", "--prec-div=true", "--prec-sqrt=true")


def compiled(source: str, capability: int) -> bytes:
    """Machine code, or for a GPU that is newer than NVRTC, PTX that the driver finishes."""
    known = [each for each in modules.cupy.cuda.nvrtc.getSupportedArchs() if each <= capability]
    if not known:
        raise Unsupported("this GPU is too old for the installed NVRTC")
    target = f"sm_{capability}" if capability in known else f"compute_{max(known)}"
    program = modules.cupy.cuda.nvrtc.createProgram(source, "plan.cu", (), ())
    try:
        modules.cupy.cuda.nvrtc.compileProgram(program, (f"--gpu-architecture={target}", *OPTIONS))
        if capability in known:
            return bytes(modules.cupy.cuda.nvrtc.getCUBIN(program))
        return bytes(modules.cupy.cuda.nvrtc.getPTX(program))
    except modules.cupy.cuda.nvrtc.NVRTCError as error:
        log = modules.cupy.cuda.nvrtc.getProgramLog(program)
        raise Unsupported(f"NVRTC could not compile it ({log[:300] or error})") from error
    finally:
        modules.cupy.cuda.nvrtc.destroyProgram(program)


def load(source: str, names: Iterable[str]) -> dict[str, Any]:
    """Each kernel as a function of `(grid, block, arguments)`. The last to go unloads the code."""
    code = compiled(source, int(modules.cupy.cuda.Device().compute_capability))
    try:
        module = modules.cupy.cuda.Module()
        module.load(code)
        return {name: module.get_function(name) for name in names}
    except modules.cupy.cuda.driver.CUDADriverError as error:
        raise Unsupported(f"the driver could not load it ({error})") from error
