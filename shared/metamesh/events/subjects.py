"""Where on NATS things go."""

from functools import lru_cache
from urllib.parse import quote

EVENT_STREAM = "METAMESH"
AGENT_STREAM = "METAMESH_AGENTS"
DEADLETTER_STREAM = "METAMESH_DEADLETTERS"
TRACE_STREAM = "METAMESH_TRACES"
LOGIN_STREAM = "METAMESH_LOGINS"
FEED_STREAM, FEED_SUBJECT = "METAMESH_FEED", "metacognition.feed.watchdog"
PROGRESS_STREAM = "METAMESH_PROGRESS"
WORK_STREAM = "METAMESH_WORK"


def event_subject(event_type: str) -> str:
    return f"metacognition.{event_type}"


def ask_subject(question: str) -> str:
    return f"metacognition.ask.{question}"


def own_ask_subject(token: str, question: str) -> str:
    """Where an agent asks about itself. NATS permissions can keep a user to one `agent_token`."""
    return f"metacognition.own.{token}.{question}"


def asking_token(own_subject: str) -> str:
    return own_subject.split(".")[2]


def partition_subject(worker: str, partition: int, question: str) -> str:
    """Only the replica that owns the partition listens here."""
    return f"metacognition.partition.{worker}.{partition}.{question}"


def progress_subject(worker: str) -> str:
    return f"metacognition.progress.{worker}"


def work_subject(worker: str) -> str:
    return f"metacognition.work.{worker}"


def trace_subject(part: str, key: str) -> str:
    return f"metacognition.traces.{part}.{key}"


def login_subject(key: str) -> str:
    return f"metacognition.logins.{key}"


def agent_subject(agent_name: str) -> str:
    return f"metacognition.agent.{agent_token(agent_name)}"


@lru_cache(maxsize=32_768)
def agent_token(agent_name: str) -> str:
    """The name's UTF-8, with every byte outside `A-Z a-z 0-9 _ -` written as `%XX`."""
    return quote(agent_name, safe="").replace(".", "%2E").replace("~", "%7E")
