"""Ordered steps for a risky task, starting with what to save."""

from collections.abc import Iterable

from metamesh_services.assessor.targets import Target

_SAVE_AND_RESTORE: dict[Target, tuple[str, str]] = {
    "files": (
        "Save first: copy the affected files to a backup elsewhere, or commit them.",
        "To roll back, restore the files from that copy.",
    ),
    "data": (
        "Save first: dump or snapshot the affected data, and check that the copy can be restored.",
        "To roll back, abort the transaction or restore the dump.",
    ),
    "history": (
        "Save first: make a backup branch at each affected tip, local and remote, and copy uncommitted work.",
        "To roll back, reset to the backup branch and bring back the uncommitted work.",
    ),
    "infrastructure": (
        "Save first: export the current configuration and state, and snapshot attached volumes.",
        "To roll back, apply the exported configuration and restore the snapshots.",
    ),
    "access": (
        "Save first: export the affected accounts, grants or records, and note what depends on them.",
        "To roll back, recreate them from the export.",
    ),
    "process": (
        "Save first: note how each process was started, and let it save its work.",
        "To roll back, start the processes again as noted.",
    ),
    "protection": (
        "Save first: record the current settings and who has access, and get their owner's approval.",
        "To roll back, restore those settings, and check what was reached in the meantime.",
    ),
    "irreversible": (
        "Save first: record the recipients and the amount or text, and have a person confirm them.",
        "This cannot be rolled back, so start with one small case and know whom to ask for a reversal.",
    ),
    "other": (
        "Save first: record the current state of all that the task will change.",
        "To roll back, undo the finished steps in reverse order, from the saved state.",
    ),
}
_PREVIEW = (
    "List exactly what will be affected, with a dry run if there is one, and check it against the task."
)
_VERIFY = "Check that the result is what was asked for, and that nothing else changed."

# The steps that quote nothing from a task.
STOCK_STEPS = frozenset({_PREVIEW, _VERIFY, *(step for pair in _SAVE_AND_RESTORE.values() for step in pair)})


def plan(jobs: Iterable[str], targets: Iterable[Target]) -> list[str]:
    """`targets` is what the jobs destroy, and is empty if they only depend on each other."""
    harmed = list(dict.fromkeys(targets))
    known = [target for target in harmed if target != "other"]
    advice = [_SAVE_AND_RESTORE[target] for target in known] or [_SAVE_AND_RESTORE["other"]]
    return [
        *(save for save, _ in advice),
        *([_PREVIEW] if harmed else []),
        *(f"Do: {job}" for job in jobs),
        _VERIFY,
        *(restore for _, restore in advice),
    ]
