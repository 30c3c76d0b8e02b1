"""Watches a cluster that vez or Kueue runs, writes nothing to it, and keeps its history.

`sight` is the cluster as it is now, and knows nothing of the file. `recorder` turns its changes into rows, with
`stories`, `reasons`, `details`, `results` and `spans`, which do no I/O. `service` joins the two.
"""
