"""The former home of two functions of the catalogue."""

from fastbandit.algorithms.catalogue import defaults_of, parameters_of

__all__ = ["defaults_of", "parameters_of"]
