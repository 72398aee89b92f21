"""How long `import workbench` takes on top of NumPy: `python -m benchmarks.importing`.

pip compiles a package's bytecode as it installs it. The second figure is for a checkout that has
none and cannot write any, where Python compiles every module at each start.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TARGET_MS, RUNS = 100, 15
PACKAGE = Path(__file__).parents[1] / "workbench"
TIMED = """import time, numpy
start = time.perf_counter()
import workbench
print(1000 * (time.perf_counter() - start))"""


def best_milliseconds(folder: str) -> float:
    command = [sys.executable, "-B", "-c", TIMED]
    environment = os.environ | {"PYTHONPATH": folder}
    runs = (subprocess.check_output(command, cwd=folder, env=environment) for _ in range(RUNS))
    return min(map(float, runs))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(PACKAGE, Path(folder, "workbench"), ignore=ignored)
        from_source = best_milliseconds(folder)
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
        installed = best_milliseconds(folder)
    print(f"As installed: {installed:.0f} ms. With no bytecode: {from_source:.0f} ms.")
    print(f"Target: {TARGET_MS} ms. These are the best of {RUNS} new processes.")
    sys.exit(installed > TARGET_MS)


if __name__ == "__main__":
    main()
