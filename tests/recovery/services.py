"""Stand-ins for Slack's incoming webhooks and PagerDuty's Events API v2, from their published rules."""

import json
import re

ROUTING_KEY = "k" * 32


class Slack:
    """`posts` has what a channel would show, and `markup` what Slack would act on, as in `<!channel>`."""

    def __init__(self):
        self.posts, self.markup = [], []

    def __call__(self, headers, body):
        message = json.loads(body)
        limits = {"header": 150, "section": 3000}
        blocks = [(block["type"], block["text"]) for block in message["blocks"]]
        is_valid = headers["content-type"] == "application/json" and message["text"] and len(blocks) <= 50
        for kind, text in blocks:
            is_valid = is_valid and 0 < len(text["text"]) <= limits[kind]
            is_valid = is_valid and text["type"] in ("plain_text", "mrkdwn" if kind == "section" else "")
        if not is_valid:
            return 400
        texts = [text["text"] for _, text in blocks]
        self.markup += re.findall(r"<[^>]*>?|&(?!amp;|lt;|gt;)", "\n".join([message["text"], *texts]))
        for formatted in [text["text"] for _, text in blocks if text["type"] == "mrkdwn"]:
            self.markup += re.findall(r"[*_~`@#]", re.sub("<[^>]*>", "", formatted))
        self.posts.append("\n".join(texts).replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"))
        return 200


class PagerDuty:
    """`alerts` has the open ones by their key, and `resolved` the others."""

    def __init__(self):
        self.alerts, self.resolved = {}, []

    def __call__(self, headers, body):
        event = json.loads(body)
        key, payload = event.get("dedup_key", ""), event.get("payload", {})
        if event.get("routing_key") != ROUTING_KEY or not 0 < len(key) <= 255 or len(body) > 512_000:
            return 400
        if event["event_action"] == "resolve":
            self.resolved += [self.alerts.pop(key)] if key in self.alerts else []
            return 202
        if not (
            event["event_action"] == "trigger"
            and 0 < len(payload["summary"]) <= 1024
            and payload["source"]
            and payload["severity"] in ("critical", "error", "warning", "info")
            and all(link["href"].startswith("http") for link in event.get("links", ()))
        ):
            return 400
        self.alerts[key] = payload
        return 202
