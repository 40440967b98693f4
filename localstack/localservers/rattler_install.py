"""Install a conda-forge package where there is no micromamba.

    rattler_install.py PREFIX SPEC [--no-deps]

Runs in a virtual environment of its own, which holds py-rattler.
"""

import asyncio
import os
import sys

from rattler import MatchSpec, VirtualPackage, install, solve


async def main(prefix: str, spec: str, *flags: str) -> None:
    records = await solve(["conda-forge"], [spec], virtual_packages=VirtualPackage.detect())
    if "--no-deps" in flags:
        records = [record for record in records if MatchSpec(spec).matches(record)]
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
    # rattler's threads can crash an interpreter that shuts down in the usual way.
    os._exit(0)
