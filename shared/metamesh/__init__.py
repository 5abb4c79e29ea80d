"""metamesh: a metacognition layer for fleets of LLM agents.

Names are loaded on first use, so that importing the package costs an agent next to nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metamesh.agent.client import Client as Client
    from metamesh.agent.client import SyncClient as SyncClient
    from metamesh.agent.config import MetacognitionConfig as MetacognitionConfig
    from metamesh.agent.context import ContextManager as ContextManager
    from metamesh.agent.context import confidence_salience as confidence_salience
    from metamesh.agent.enrichment import EnrichedAgent as EnrichedAgent
    from metamesh.agent.enrichment import EnrichedRun as EnrichedRun
    from metamesh.agent.enrichment import MetacognitionHook as MetacognitionHook
    from metamesh.agent.enrichment import run_enriched as run_enriched
    from metamesh.agent.errors import RunAbortedError as RunAbortedError
    from metamesh.agent.gating import GateAnswer as GateAnswer
    from metamesh.agent.labels import labelled as labelled
    from metamesh.agent.orchestration import MetaOrchestrator as MetaOrchestrator
    from metamesh.agent.orchestration import OrchestrationResult as OrchestrationResult
    from metamesh.agent.refinement import Evaluation as Evaluation
    from metamesh.agent.refinement import RefinementLoop as RefinementLoop
    from metamesh.agent.refinement import RefinementResult as RefinementResult
    from metamesh.agent.sessions import in_session as in_session
    from metamesh.agent.subagent import SubAgentResult as SubAgentResult
    from metamesh.agent.subagent import SubAgentTool as SubAgentTool
    from metamesh.agent.workspace import Attention as Attention
    from metamesh.agent.workspace import CognitiveWorkspace as CognitiveWorkspace
    from metamesh.confidence.enriched import ConfidenceProtocol as ConfidenceProtocol
    from metamesh.confidence.enriched import EnrichedOutput as EnrichedOutput
    from metamesh.confidence.enriched import ScoringContext as ScoringContext
    from metamesh.confidence.ensemble import EnsembleProtocol as EnsembleProtocol
    from metamesh.confidence.gate import GateThresholds as GateThresholds
    from metamesh.confidence.logprob import LogprobProtocol as LogprobProtocol
    from metamesh.confidence.rating import LLMSelfRatingProtocol as LLMSelfRatingProtocol
    from metamesh.confidence.regression import RegressionDetector as RegressionDetector
    from metamesh.confidence.structured import StructuredOutputProtocol as StructuredOutputProtocol
    from metamesh.events.mesh import Action as Action
    from metamesh.events.mesh import RecoveryAction as RecoveryAction
    from metamesh.questions.base import AskError as AskError

_MODULES = {
    "agent.client": ("Client", "SyncClient"),
    "agent.config": ("MetacognitionConfig",),
    "agent.context": ("ContextManager", "confidence_salience"),
    "agent.enrichment": ("EnrichedAgent", "EnrichedRun", "MetacognitionHook", "run_enriched"),
    "agent.errors": ("RunAbortedError",),
    "agent.gating": ("GateAnswer",),
    "agent.labels": ("labelled",),
    "agent.orchestration": ("MetaOrchestrator", "OrchestrationResult"),
    "agent.refinement": ("Evaluation", "RefinementLoop", "RefinementResult"),
    "agent.sessions": ("in_session",),
    "agent.subagent": ("SubAgentResult", "SubAgentTool"),
    "agent.workspace": ("Attention", "CognitiveWorkspace"),
    "confidence.enriched": ("ConfidenceProtocol", "EnrichedOutput", "ScoringContext"),
    "confidence.ensemble": ("EnsembleProtocol",),
    "confidence.gate": ("GateThresholds",),
    "confidence.logprob": ("LogprobProtocol",),
    "confidence.rating": ("LLMSelfRatingProtocol",),
    "confidence.regression": ("RegressionDetector",),
    "confidence.structured": ("StructuredOutputProtocol",),
    "events.mesh": ("Action", "RecoveryAction"),
    "questions.base": ("AskError",),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'metamesh' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"metamesh.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
