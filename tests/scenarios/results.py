"""For each scenario of one agent's signals, whether what the mesh did is the right result."""


def _calm(played):
    return not (played.switches or played.pages)


def _regression(signal, ladder, **evidence):
    """`ladder` is its first step: "switch", "page" or "warn". It must be the only incident."""

    def is_right(played):
        found = played.regressions(signal)
        first = "switch" if played.switches else "page" if played.pages else "warn"
        is_open = [state != "resolved" for state in played.incidents.values()]
        return (
            bool(found)
            and evidence.items() <= found[0]["evidence"].items()
            and first == ladder
            and is_open == [True]
        )

    return is_right


def _half_refused(played):
    regressed = {each["agent_name"] for each in played.regressions("refusal")}
    return len(regressed) == 40 and not played.of("detection", kind="traffic_shift")


def _names_the_tool(played):
    named = [each["evidence"].get("tool", "") for each in played.regressions("empty_result")]
    return _regression("empty_result", "page")(played) and named[0] in (
        "search_help",
        "find_leaflet",
        "kb_lookup",
    )


def _moves_no_production(played):
    return all(each["params"].get("from_model", "").startswith("stub") for each in played.switches)


RIGHT = {
    "one_user": _calm,
    "retries": _calm,
    "one_conversation": _calm,
    "one_failing_run": lambda played: not played.regressions("tool_error"),
    "blip": lambda played: set(played.incidents.values()) <= {"resolved"},
    "batch_ends": _calm,
    "daily_latency": lambda played: len(played.incidents) <= 1,
    "longer_numbers": lambda played: not played.of("detection"),
    "classifier": lambda played: not played.regressions("canned") and _calm(played),
    "staging": _moves_no_production,
    "half_refused": _half_refused,
    "hidden_by_batch": _regression("refusal", "switch"),
    "all_slower": lambda played: [each["labels"] for each in played.regressions("latency")] == [None],
    "notice_as_answer": _regression("canned", "switch"),
    "stuck_cache": _regression("canned", "switch"),
    "tools_dropped": _regression("no_tools", "switch"),
    "empty_retrieval": _names_the_tool,
    "rate_limited": _regression("run_failure", "switch", error="429"),
    "prompt_bloat": _regression("input_tokens", "warn"),
    "growing_prompts": _regression("input_tokens", "warn"),
    "cache_collapse": _regression("cache_miss", "warn"),
    "dearer_model": lambda played: bool(played.regressions("cost")) and _calm(played),
    "users_object": lambda played: bool(played.regressions("pushback")) and not played.switches,
}
