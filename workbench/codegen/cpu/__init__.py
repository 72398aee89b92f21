"""The CPU back end: statements printed as LLVM IR, and compiled in memory by llvmlite."""
