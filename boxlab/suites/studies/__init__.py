"""Auditable studies: sealed inputs, judged stages, an audit gate and a report."""
