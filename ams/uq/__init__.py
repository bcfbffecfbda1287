"""Uncertainty quantification: the statistics that ranks and services share."""
