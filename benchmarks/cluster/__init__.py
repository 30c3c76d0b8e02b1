"""A controller of Kueue's CRDs under load on a real API server, seen from outside. Nodes are virtual; no pods are made.

__main__   the command and its table
scenarios  what is done, and what is timed
dashboard  the same for the dashboard
driver     plays the users and the Job controller
tracker    what the watches show
subject    the controller's process
metrics    the API server's own counts
manifests  the fleet, its queues and the Jobs
"""
