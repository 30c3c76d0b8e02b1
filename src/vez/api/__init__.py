"""Kubernetes' and Kueue's objects as typed models, with their quantities, schemas and rules.

Nothing here talks to a cluster. Import the module that you need: the package itself loads nothing.
"""
