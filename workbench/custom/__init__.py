"""Ops that users write: `Function` and `Operator`, two fronts on the one op declaration."""
