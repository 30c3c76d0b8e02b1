"""usage: python -m benchmarks {cluster,engine} [--help] ...

cluster  a controller under load on a real API server
engine   the engine alone
"""

import runpy
import sys

if __name__ == "__main__":
    name = sys.argv.pop(1) if sys.argv[1:] else ""
    if name not in ("cluster", "engine"):
        print(__doc__, end="", file=sys.stderr)
        sys.exit(0 if name in ("-h", "--help") else 2)
    runpy.run_module(f"benchmarks.{name}", run_name="__main__", alter_sys=True)
