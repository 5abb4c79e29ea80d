"""Picks the protocol for an output, and scores it."""

import asyncio
from pkgutil import resolve_name
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from metamesh.confidence.enriched import NO_PROTOCOL, ConfidenceProtocol, ScoringContext, enrich
from metamesh.confidence.ensemble import EnsembleProtocol
from metamesh.confidence.logprob import LogprobProtocol
from metamesh.confidence.rating import LLMSelfRatingProtocol
from metamesh.confidence.replies import read_statement
from metamesh.confidence.score import Score
from metamesh.confidence.structured import StructuredOutputProtocol
from metamesh.confidence.values import read_targets
from metamesh.events import Output
from metamesh.runtime.errors import StartError
from metamesh_services.scorer.settings import ScorerSettings

RATER = LLMSelfRatingProtocol.name


class Scored(NamedTuple):
    """`protocol` is None when the output had nothing to be scored by."""

    protocol: str | None
    score: Score


def _load(setting: str, path: str) -> Any:
    try:
        found = resolve_name(path)
        return found() if isinstance(found, type) else found
    except Exception as error:
        raise StartError(
            f"The setting scorer.{setting} names {path!r}, which cannot be loaded: {error}"
        ) from None


def _context(output: Output) -> ScoringContext:
    return ScoringContext(output.task, output.samples, output.logprobs)


def _with_doubts(score: Score, stated: Score | None) -> Score:
    """What the agent says it cannot do counts under every protocol."""
    if stated is None:
        return score
    return score._replace(
        uncertainty_targets=score.uncertainty_targets or stated.uncertainty_targets,
        capability_boundary=score.capability_boundary or stated.capability_boundary,
    )


class Protocols:
    """`timeout` bounds a protocol of the operator's own; the rater has the model's limits."""

    def __init__(
        self,
        settings: ScorerSettings,
        rater: LLMSelfRatingProtocol | None,
        timeout: float,
        store_text: bool = True,
    ) -> None:
        self._rater, self._timeout, self._store_text = rater, timeout, store_text
        structured = StructuredOutputProtocol(
            settings.confidence_field,
            settings.uncertainty_field,
            settings.capability_field,
            scale=settings.scale,
        )
        self._fields = structured.fields
        agreement: Any = settings.agreement
        if agreement not in ("answer", "exact") and not callable(agreement := _load("agreement", agreement)):
            raise StartError(f"The setting scorer.agreement names {settings.agreement!r}, not a function.")
        ensemble = EnsembleProtocol(agreement=agreement, structured=structured)
        self._quick = {
            structured.name: structured.score,
            ensemble.name: ensemble.score,
            LogprobProtocol.name: LogprobProtocol().score,
        }
        self._own: dict[str, ConfidenceProtocol] = {}
        for path in settings.protocols:
            protocol = _load("protocols", path)
            if not isinstance(protocol, ConfidenceProtocol) or protocol.name in self.names | {NO_PROTOCOL}:
                raise StartError(
                    f"The setting scorer.protocols names {path!r}, which needs `enrich` and its own `name`."
                )
            self._own[protocol.name] = protocol

    @property
    def names(self) -> set[str]:
        return {*self._quick, RATER, *self._own}

    def score_now(self, output: Output) -> Scored | None:
        """None if that takes a model or a protocol of the operator's own, which may be slow."""
        name = output.protocol or (EnsembleProtocol.name if output.samples else None)
        if name == EnsembleProtocol.name or name == StructuredOutputProtocol.name:
            return Scored(name, self._quick[name](output.output, _context(output)))
        stated = read_statement(output.output, self._fields)
        if name is None:
            if stated and (stated.confidence is not None or stated.metadata):
                return Scored(StructuredOutputProtocol.name, stated)
            if output.logprobs:
                name = LogprobProtocol.name
            elif self._rater:
                name = RATER
            else:
                return Scored(None, _with_doubts(Score.failed("the output states no confidence"), stated))
        if name in self._quick:
            score = self._quick[name](output.output, _context(output))
        elif name in self._own or (name == RATER and self._rater):
            return None
        else:
            reason = f"unknown protocol; the scorer has {', '.join(sorted(self.names))}"
            if name == RATER:
                reason = "no model is configured to rate with: set METAMESH_MODEL"
            # The agent may run that protocol itself, and a null under its name would displace the value.
            name, score = NO_PROTOCOL, Score.failed(reason, requested_protocol=name)
        return Scored(name, _with_doubts(score, stated))

    def needs_rater(self, output: Output) -> bool:
        """Of an output that `score_now` left."""
        return output.protocol not in self._own

    def unsampled(self, output: Output) -> Scored:
        """Under no protocol, as an output left out on purpose is no sign of a lost signal."""
        stated = read_statement(output.output, self._fields)
        return Scored(NO_PROTOCOL, _with_doubts(Score(None, {"sampled": False}), stated))

    async def score(self, output: Output) -> Scored:
        if scored := self.score_now(output):
            return scored
        if self._rater and self.needs_rater(output):
            name, score = RATER, await self._rater.score(output.output, _context(output))
        else:
            name = str(output.protocol)
            score = await self._run_own(self._own[name], output)
        return Scored(name, _with_doubts(score, read_statement(output.output, self._fields)))

    async def _run_own(self, protocol: ConfidenceProtocol, output: Output) -> Score:
        try:
            async with asyncio.timeout(self._timeout):
                found = await enrich(protocol, output.output, _context(output), confidence_floor=0)
            metadata = to_jsonable_python(found.metadata, fallback=str, inf_nan_mode="null")
        except TimeoutError:
            return Score.failed(f"the protocol gave no score in {self._timeout:g} seconds")
        except ValueError:
            return Score.failed("the protocol's metadata cannot be written as JSON")
        if not self._store_text:
            metadata = {key: value for key, value in metadata.items() if isinstance(value, int | float)}
            if "protocol_error" in found.metadata:
                metadata["protocol_error"] = "the protocol failed"
        return Score(
            found.confidence, metadata, read_targets(found.uncertainty_targets), found.capability_boundary
        )
