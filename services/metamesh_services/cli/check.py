"""`metamesh check`: what valid settings amount to, and what in them looks unwise."""

from metamesh_services.cli.config import MeshSettings
from metamesh_services.cli.terminal import counted, err, say, text
from metamesh_services.recovery.receivers import DEFAULT

SHORT_TOKEN = 16


def _warnings(settings: MeshSettings) -> list[str]:
    recovery = settings.recovery
    found = [
        f"the token {each.name} has under {SHORT_TOKEN} characters, so it may be guessed"
        for each in settings.gateway.tokens
        if len(each.token) < SHORT_TOKEN
    ]
    named = {DEFAULT, *(name for rule in recovery.rules for name in rule.receiver or ())}
    found += [f"no rule names the receiver {name}" for name in recovery.receivers if name not in named]
    if recovery.receivers and not recovery.receiver_named(DEFAULT):
        found.append(f"no receiver is named {DEFAULT}, so an agent that no rule gives one pages nobody")
    return found


def report(settings: MeshSettings) -> None:
    counts = {
        "rule": len(settings.recovery.rules),
        "receiver": len(settings.recovery.receiver_names),
        "token": len(settings.gateway.tokens) + bool(settings.token),
    }
    say(f"The settings are valid: {', '.join(counted(number, noun) for noun, number in counts.items())}.")
    for warning in _warnings(settings):
        say(text(f"Warning: {warning}.", "yellow"), to=err)
