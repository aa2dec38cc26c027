"""The symbolic-regression baselines, Operon and PySR."""
