"""Mutual information, spanning trees, and the Chow-Liu estimators."""
