"""Everything that reads from or writes to the outside world.

kube/       the Kubernetes client: requests, watches, the informer cache, kubeconfigs and leader election
history/    the SQLite file in which `vez observe` records jobs, pods and nodes
traces/     job traces in CSV, Slurm's sacct output and SWF, and the table reader that other files share
telemetry/  GPU busy time and counters from Prometheus, and prices from OpenCost
reports/    text tables, SVG charts and HTML pages
downloads/  programs that the sandbox and the installer fetch, and their cache
interlock   detects another queue controller, such as Kueue, in the same cluster
worker      a subprocess for long computations
clock       the wall clock and the monotonic clock, as a value that tests can replace
proxies     chooses an HTTP or SOCKS proxy for a server
socks       connects through a SOCKS proxy
authorities the system's certificate authorities, read only when they are needed
addresses   checks a server's URL and its token, as a user gives them
"""
