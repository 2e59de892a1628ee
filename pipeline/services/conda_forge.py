"""Installs a package from conda-forge on a machine that has no conda.

`redis_binary.py` runs it as a program of its own: `conda_forge.py PREFIX SPEC`.
"""

import asyncio
import sys

import rattler


async def install(prefix: str, spec: str) -> None:
    """Installs the package `spec`, and all that it depends on, into the folder `prefix`."""
    machine = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], [spec], virtual_packages=machine)
    await rattler.install(packages, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(*sys.argv[1:]))
