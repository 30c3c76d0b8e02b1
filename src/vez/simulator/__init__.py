"""The engine in virtual time. Like the controller it only translates: a trace into events, decisions into runs.

`presets` and `manifests` build a `Cluster`. `replay` plays a trace on it, with `binder` standing in for kube-scheduler.
`figures` and `occupancy` measure the runs, and `tables` and `page` show the result. `ladder` compares several clusters.
"""
