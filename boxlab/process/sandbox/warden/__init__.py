"""The processes of a sandbox: `python __init__.py CONTROL_FD CHANNEL_FD`.

The warden forks the worker, which confines itself. The warden stays outside, measures the worker's
process tree and ends it. To start quickly, this package imports nothing else of boxlab.
"""

import sys
from importlib import import_module
from types import ModuleType

PAUSE = b"p"
RESUME = b"r"

if __name__ == "__main__":
    package = sys.modules["boxlab_warden"] = ModuleType("boxlab_warden")
    vars(package).update(__path__=[__file__.rpartition("/")[0]], PAUSE=PAUSE, RESUME=RESUME)
    import_module("boxlab_warden.watch").main(*map(int, sys.argv[1:]))
