"""Probabilistic scientific discovery: worlds, information gain and model-building agents."""

from pkgutil import extend_path

# In a checkout this folder shadows an installed copy, which holds boxlab.envs and the rest.
__path__ = extend_path(__path__, __name__)
