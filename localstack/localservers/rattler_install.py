"""Install a conda-forge package where there is no micromamba.

    rattler_install.py PREFIX SPEC [--no-deps]

Runs in a virtual environment of its own, which holds py-rattler.
"""

import asyncio
import sys

from rattler import MatchSpec, VirtualPackage, install, solve


async def main(prefix: str, spec: str, *flags: str) -> None:
    records = await solve(["conda-forge"], [spec], virtual_packages=VirtualPackage.detect())
    if "--no-deps" in flags:
        # A pure Python package cannot be laid out without its interpreter.
        wanted = [MatchSpec(spec), MatchSpec("python")]
        records = [record for record in records if any(one.matches(record) for one in wanted)]
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
