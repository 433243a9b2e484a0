"""Installs a package from conda-forge on a machine without micromamba. usage: conda_install.py PREFIX NAME"""

import asyncio
import sys

import rattler


async def install(prefix: str, name: str) -> None:
    packages = await rattler.solve(["conda-forge"], [name], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(packages, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], sys.argv[2]))
