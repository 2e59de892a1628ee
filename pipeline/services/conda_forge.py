"""Installs a package from conda-forge where no conda is. Usage: `conda_forge.py PREFIX SPEC`."""

import asyncio
import sys

import rattler


async def install(prefix: str, spec: str) -> None:
    machine = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], [spec], virtual_packages=machine)
    await rattler.install(packages, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(*sys.argv[1:]))
