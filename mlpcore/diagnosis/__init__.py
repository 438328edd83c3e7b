"""Seeing how signal and gradient travel through a network's layers."""
