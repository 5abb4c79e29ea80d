"""`metamesh-client`, which shared/pyproject.toml builds."""

import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
WHOLE, CLIENT = (
    tomllib.loads((ROOT / each / "pyproject.toml").read_text())["project"] for each in (".", "shared")
)
FRAMEWORKS = (
    "langchain",
    "langchain_models",
    "langchain_callbacks",
    "langchain_turns",
    "litellm",
    "litellm_proxy",
    "openai",
    "pydantic_ai",
)


def installed_with(requirements, extras=()):
    for requirement in map(Requirement, requirements or ()):
        if not requirement.marker or any(requirement.marker.evaluate({"extra": e}) for e in ("", *extras)):
            yield canonicalize_name(requirement.name)
            yield from installed_with(requires(requirement.name), requirement.extras)


def test_the_client_is_at_most_twelve_packages():
    assert len({"metamesh-client", *installed_with(CLIENT["dependencies"])}) <= 12


def test_the_client_has_the_projects_version_and_bounds():
    assert (CLIENT["version"], CLIENT["requires-python"]) == (WHOLE["version"], WHOLE["requires-python"])
    mine, all_of_them = (
        {*project["dependencies"], *(r for extra in project["optional-dependencies"].values() for r in extra)}
        for project in (CLIENT, WHOLE)
    )
    assert mine <= all_of_them


def test_each_module_of_the_client_loads_with_its_own_packages_alone():
    own = {"metamesh", *installed_with(CLIENT["dependencies"])}
    absent = [
        module
        for module, packages in packages_distributions().items()
        if own.isdisjoint(map(canonicalize_name, packages)) and module not in sys.stdlib_module_names
    ]
    paths = [path.relative_to(ROOT / "shared") for path in (ROOT / "shared/metamesh").rglob("[!_]*.py")]
    left_out = tomllib.loads((ROOT / "shared/pyproject.toml").read_text())["tool"]["hatch"]["build"][
        "exclude"
    ]
    absent += [each.removesuffix(".py").replace("/", ".") for each in left_out]
    modules = [
        ".".join(path.with_suffix("").parts)
        for path in paths
        if not any(map(path.is_relative_to, left_out)) and path.stem not in FRAMEWORKS
    ]
    assert {"redis", "numpy", "openai"} <= set(absent)
    block = f"import sys; sys.modules.update(dict.fromkeys({absent}))"
    subprocess.run([sys.executable, "-c", f"{block}; import {', '.join(modules)}"], check=True)
