import json
import subprocess
import sys


def loaded_by(statement):
    script = f"{statement}; import json, sys; print(json.dumps(list(sys.modules)))"
    return set(json.loads(subprocess.check_output([sys.executable, "-c", script])))


def test_importing_the_package_loads_nothing_else():
    assert not loaded_by("import metamesh") & {"pydantic", "nats", "asyncio", "metamesh.agent"}


def test_no_public_name_loads_server_code_or_a_framework():
    heavy = {
        "metamesh.runtime",
        "metamesh_services",
        "redis",
        "faststream",
        "numpy",
        "pydantic_ai",
        "langchain",
    }
    assert not loaded_by("from metamesh import *") & heavy
