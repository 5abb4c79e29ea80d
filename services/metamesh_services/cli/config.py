"""Settings from the TOML file named by `METAMESH_CONFIG`, with the environment on top."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from metamesh.runtime.errors import StartError
from metamesh.runtime.settings import Settings
from metamesh_services.assessor.settings import AssessorSettings
from metamesh_services.critic.settings import CriticSettings
from metamesh_services.gateway.settings import GatewaySettings
from metamesh_services.judge.settings import JudgeSettings
from metamesh_services.recovery.settings import RecoverySettings
from metamesh_services.scorer.settings import ScorerSettings
from metamesh_services.selfmodel.settings import SelfmodelSettings
from metamesh_services.watchdog.settings import WatchdogSettings


class MeshSettings(Settings):
    scorer: ScorerSettings = ScorerSettings()
    assessor: AssessorSettings = AssessorSettings()
    critic: CriticSettings = CriticSettings()
    judge: JudgeSettings = JudgeSettings()
    recovery: RecoverySettings = RecoverySettings()
    watchdog: WatchdogSettings = Field(WatchdogSettings(), validate_default=True)
    selfmodel: SelfmodelSettings = SelfmodelSettings()
    gateway: GatewaySettings = GatewaySettings()

    @field_validator("gateway")
    @classmethod
    def _grants_no_more_than_it_says(cls, gateway: GatewaySettings, info: ValidationInfo) -> GatewaySettings:
        main = info.data.get("token")
        if main and any(
            each.token.get_secret_value() == main.get_secret_value().strip() for each in gateway.tokens
        ):
            raise ValueError("one of its tokens is the same as METAMESH_TOKEN")
        return gateway

    @field_validator("watchdog")
    @classmethod
    def _follows_recovery(cls, watchdog: WatchdogSettings, info: ValidationInfo) -> WatchdogSettings:
        if not (recovery := info.data.get("recovery")):
            return watchdog
        usual = {"report_again_after": recovery.close_idle_after, "report_every": recovery.expires_after / 4}
        return watchdog.model_copy(
            update=usual | watchdog.model_dump(include=usual.keys() & watchdog.model_fields_set)
        )


class _Environment(BaseSettings, MeshSettings):
    model_config = SettingsConfigDict(
        env_prefix="METAMESH_", env_nested_delimiter="__", env_ignore_empty=True
    )


def _merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for name, value in over.items():
        both_tables = isinstance(value, Mapping) and isinstance(merged.get(name), Mapping)
        merged[name] = _merged(merged[name], value) if both_tables else value
    return merged


def _read_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise StartError(f"Cannot read the settings file {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise StartError(f"The settings file {path} is not valid TOML: {error}.") from None


def settings_path() -> Path | None:
    return Path(named) if (named := os.environ.get("METAMESH_CONFIG")) else None


def load_settings(path: Path | None = None, **overrides: Any) -> MeshSettings:
    values = _read_file(named) if (named := path or settings_path()) else {}
    try:
        return MeshSettings.model_validate(
            _merged(_merged(values, EnvSettingsSource(_Environment)()), overrides)
        )
    except SettingsError as error:
        raise StartError(f"A METAMESH_ variable is wrong: {error}.") from None
    except ValidationError as error:
        lines = [
            f"  {'.'.join(map(str, problem['loc']))}: "
            + ("no such setting" if problem["type"] == "extra_forbidden" else problem["msg"])
            for problem in error.errors()
        ]
        raise StartError(
            "\n".join(["The settings are wrong:", *lines]).replace("Value error, ", "")
        ) from None
