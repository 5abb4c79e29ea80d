"""The connection to Redis or Redis Cluster. Every call is one pipeline."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from hashlib import sha1
from typing import Any

import structlog
from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from metamesh.masking import without_secrets
from metamesh.runtime.errors import StartError, UnavailableError
from metamesh.runtime.settings import Settings

log = structlog.get_logger()

# The version of what is stored, in Redis and in JetStream. Raising it needs a migration.
FORMAT = 3
FORMAT_KEY = "mm:format"

Command = tuple[Any, ...]

_PASSING_ERRORS = (
    exceptions.OutOfMemoryError,
    exceptions.ReadOnlyError,
    exceptions.ClusterDownError,
    exceptions.TryAgainError,
    exceptions.AskError,
    exceptions.NoPermissionError,
)
_PASSING_REPLIES = ("OOM ", "MISCONF ", "BUSY ", "READONLY ", "NOREPLICAS ", "LOADING ")
_NO_SENTINEL = (
    "redis_url names a Redis Sentinel, which metamesh does not support. "
    "Give one address that always leads to the primary, or a node of a Redis Cluster."
)

_is_urgent = ContextVar("is_urgent", default=False)
_ALLOW_OOM = "#!lua flags=allow-oom\n"


class Script:
    """A Lua script. Calling it gives a command for `Database.run`."""

    sources: dict[str, str] = {}  # noqa: RUF012 - one registry, to reload any script after a restart

    def __init__(self, source: str) -> None:
        self._sha = sha1(source.encode(), usedforsecurity=False).hexdigest()
        self.sources[self._sha] = source

    def __call__(self, keys: Sequence[str], *args: Any) -> Command:
        return ("EVALSHA", self._sha, len(keys), *keys, *args)


@contextmanager
def past_maxmemory() -> Iterator[None]:
    """Within this, writes go through though Redis is full. For the few that stop harm or free space."""
    token = _is_urgent.set(True)
    try:
        yield
    finally:
        _is_urgent.reset(token)


def as_hash(reply: Mapping[bytes, bytes]) -> dict[str, bytes]:
    return {name.decode(): value for name, value in reply.items()}


def _allowing_oom(command: Command) -> Command:
    """Redis refuses a script for lack of memory before any of it has run, so it can be sent again."""
    if command[0] == "EVALSHA":
        return ("EVAL", _ALLOW_OOM + Script.sources[command[1]].removeprefix("#!lua\n"), *command[2:])
    name, key, *args = command
    return ("EVAL", _ALLOW_OOM + "return redis.call(ARGV[1], KEYS[1], unpack(ARGV, 2))", 1, key, name, *args)


def _with_source(command: Command) -> Command:
    return ("EVAL", Script.sources[command[1]], *command[2:])


@contextmanager
def _outages() -> Iterator[None]:
    try:
        yield
    except exceptions.DataError:
        raise
    except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
        passing = isinstance(error, _PASSING_ERRORS) or any(word in str(error) for word in _PASSING_REPLIES)
        if isinstance(error, exceptions.ResponseError) and not passing:
            raise
        raise UnavailableError(f"Redis: {without_secrets(str(error)) or type(error).__name__}") from error


class Database:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._client: Redis | RedisCluster | None = None
        self.warnings: list[str] = []

    async def connect(self) -> None:
        await self.close()
        if self._settings.redis_url is None:
            raise StartError("Set METAMESH_REDIS_URL, or use `metamesh up` for private servers.")
        url = self._settings.redis_url.get_secret_value()
        if "sentinel" in url.partition(":")[0]:
            raise StartError(_NO_SENTINEL)
        # A retried write can apply twice, so retries are left to the caller.
        options: dict[str, Any] = {"protocol": 2, "socket_timeout": 10, "socket_connect_timeout": 3}
        options |= self._tls_options(url)
        try:
            pool = BlockingConnectionPool.from_url(url, retry=Retry(NoBackoff(), 0), **options)
        except ValueError:
            raise StartError("redis_url must look like redis://host:6379 or rediss://host:6379.") from None
        self._client = single = Redis.from_pool(pool)
        with _outages():
            try:
                info = await single.info()
            except exceptions.AuthenticationError:
                raise StartError("Redis refused the credentials in redis_url.") from None
            if info.get("cluster_enabled"):
                await single.aclose()
                self._client = RedisCluster.from_url(url, retry=Retry(NoBackoff(), 0), **options)
        self._check_server(info)
        await self._check_format()

    def _tls_options(self, url: str) -> dict[str, str]:
        tls = self._settings.redis
        files = {"ssl_ca_certs": tls.ca_file, "ssl_certfile": tls.cert_file, "ssl_keyfile": tls.key_file}
        options = {name: str(path) for name, path in files.items() if path}
        if options and not url.startswith("rediss://"):
            raise StartError("[redis] names TLS files, so redis_url must start with rediss://.")
        return options

    def _check_server(self, info: dict[str, Any]) -> None:
        if info.get("redis_mode") == "sentinel" or info.get("server_mode") == "sentinel":
            raise StartError(_NO_SENTINEL)
        if int(str(info["redis_version"]).split(".")[0]) < 7:
            raise StartError(f"metamesh needs Redis 7 or later; this is {info['redis_version']}.")
        self.warnings = []
        if not info.get("aof_enabled"):
            self.warnings.append("Redis runs without AOF, so a restart loses state: set appendonly yes")
        if info.get("maxmemory_policy", "noeviction") != "noeviction":
            self.warnings.append("Redis may evict state: set maxmemory-policy noeviction")
        for warning in self.warnings:
            log.warning(warning)

    async def _check_format(self) -> None:
        (stored,) = await self.run([("GET", FORMAT_KEY)])
        if stored is None:
            await self.run([("SET", FORMAT_KEY, FORMAT, "NX")])
        elif not stored.isdigit() or int(stored) > FORMAT:
            raise StartError(
                f"Redis holds state in format {stored.decode(errors='replace')}, and this release reads "
                f"up to format {FORMAT}. Upgrade metamesh; nothing was changed."
            )

    async def run(self, commands: Sequence[Command]) -> list[Any]:
        """Send `commands` in one round trip, not atomically, and return their replies."""
        if not commands:
            return []
        with _outages():
            try:
                replies = await self._pipeline(commands)
                if any(isinstance(reply, Exception) for reply in replies):
                    await self._mend(commands, replies)
            except (exceptions.ReadOnlyError, exceptions.MasterDownError, exceptions.TimeoutError):
                await self._drop_idle_connections()
                raise
        return replies

    async def _mend(self, commands: Sequence[Command], replies: list[Any]) -> None:
        """Send again what Redis would take in another form, and raise any error that is left."""
        remedies: dict[type[Exception], Callable[[Command], Command]] = {
            exceptions.NoScriptError: _with_source
        }
        if _is_urgent.get():
            remedies[exceptions.OutOfMemoryError] = _allowing_oom
        for error, remedy in remedies.items():
            if failed := [i for i, reply in enumerate(replies) if isinstance(reply, error)]:
                again = await self._pipeline([remedy(commands[i]) for i in failed])
                for i, reply in zip(failed, again, strict=True):
                    replies[i] = reply
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply

    async def _drop_idle_connections(self) -> None:
        """After a failover behind one address, open connections still lead to the old primary."""
        if isinstance(self._client, Redis):
            with suppress(exceptions.RedisError, OSError):
                await self._client.connection_pool.disconnect(inuse_connections=False)

    async def _pipeline(self, commands: Sequence[Command]) -> list[Any]:
        if self._client is None:
            raise UnavailableError("Redis: not connected yet")
        pipeline = self._client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        return list(await pipeline.execute(raise_on_error=False))

    async def problem(self) -> str | None:
        try:
            async with asyncio.timeout(2):
                # A write, as a Redis that is full or read-only still answers PING.
                await self.run([("SET", FORMAT_KEY, FORMAT, "NX")])
        except TimeoutError:
            return "Redis: no answer in 2 seconds"
        except UnavailableError as error:
            return str(error)
        return None

    async def close(self) -> None:
        if self._client is not None:
            await self._client.aclose()
            self._client = None
