"""Runs the command line as in an installation without pandas and SciPy, which are not dependencies.

Arrow and numba import both wherever they are installed, which would double the start-up time of each tested command.
"""

import runpy
import sys


class HiddenPackageFinder:
    def find_spec(self, name, path=None, target=None):
        if name in ("pandas", "scipy"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


sys.meta_path.insert(0, HiddenPackageFinder())
runpy.run_module("remwatch", run_name="__main__")
