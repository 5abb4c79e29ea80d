"""Fuzzes the API with schemathesis, against every real worker on throwaway servers.

Arguments go to `schemathesis run`.
"""

import asyncio
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from metamesh_services.cli.servers import nats_server, redis_server
from metamesh_services.cli.wiring import WORKERS
from tests.harness import TestMesh

TOKEN = "fuzz"
# Not the checks on which requests are taken: "1" for a number is accepted, and a made-up cursor is not.
# Nor `ignored_auth`, which takes a throttled guess for a fault.
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,unsupported_method"
)


async def fuzz(directory: Path) -> int:
    with nats_server(directory / "nats") as nats, redis_server(directory / "redis") as redis:
        async with TestMesh(nats, redis, directory) as mesh:
            gateway = await mesh.spawn(*WORKERS, METAMESH_TOKEN=TOKEN)
            run = await asyncio.create_subprocess_exec(
                Path(sys.executable).with_name("schemathesis"),
                *("run", f"{gateway.url}/openapi.json", "--header", f"Authorization: Bearer {TOKEN}"),
                *("--checks", CHECKS, *(sys.argv[1:] or ["--max-examples", "50"])),
                cwd=directory,
            )
            status = await run.wait()
            failures = [line for line in gateway.log.read_text().splitlines() if " failed" in line]
            print(*failures[:20], sep="\n")
            return status or int(bool(failures))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        sys.exit(asyncio.run(fuzz(Path(scratch))))
