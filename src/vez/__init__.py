"""The job queue of a shared GPU fleet on Kubernetes.

The public surface is the `vez` command, the Kubernetes objects and the file formats. Every module here is private.
"""
