"""Takes an agent's steps, run ends and timers to its runs, and what those show to its series."""

from zlib import crc32

from metamesh.events import Detection, RunEnd, Step
from metamesh.events.cause import Delivery
from metamesh.events.features import UNFAMILIAR
from metamesh.events.internal import Subject
from metamesh.events.mesh import ABOUT_A_RUN
from metamesh.runtime.clock import mesh_time
from metamesh.runtime.mesh import Mesh
from metamesh.runtime.pipeline.transaction import Transaction
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.detections.followed import follow
from metamesh_services.watchdog.diagnosis.attribution import of_work
from metamesh_services.watchdog.observations import FinishedRun, RunResult, ToolCall, ToolsUsed
from metamesh_services.watchdog.observing import observe
from metamesh_services.watchdog.runs.emptiness import is_empty
from metamesh_services.watchdog.runs.fingerprint import run_fingerprint
from metamesh_services.watchdog.runs.run import FORGOTTEN, REUSED_AFTER, Run
from metamesh_services.watchdog.series.strata import TASK
from metamesh_services.watchdog.settings import WatchdogSettings

# Each run has one timer, named by this and its id.
TIMER = "run:"
# So much is kept of a tool's name or a run's error.
MAX_CULPRIT = 80
# A call comes before its task is known, so its tool stands for the kind of task.
_TOOLS = range(UNFAMILIAR + 1, 256)


class Runs:
    def __init__(self, mesh: Mesh, settings: WatchdogSettings) -> None:
        self._clock, self._store_text, self.settings = mesh.clock, mesh.settings.store_text, settings
        self._limit = mesh.settings.limits.runs_per_agent

    def take_step(self, tx: Transaction[Agent], step: Delivery[Step]) -> None:
        agent, event, now = tx.state, step.event, self._clock.at(step.time)
        if (run := agent.run(event.run_id)) is None or run.is_reused_by(step):
            if agent.overview.open_runs >= self._limit:
                return step.refuse(
                    f"a new run would pass the limit of {self._limit:,} open runs for one agent "
                    "(limits.runs_per_agent); a run_end frees a run"
                )
            agent.put_run(event.run_id, run := Run())
        before, found = run.steps, run.take(step, now, self.settings.runs, self._store_text)
        self._conclude(tx, event.run_id, run, found, now)
        if run.steps > before:
            run.tally.add(event.tool, failed := bool(event.error))
            run.marks, agent.overview.has_steps = step.marks, True
            tool = _TOOLS[crc32(event.tool.encode()) % len(_TOOLS)]
            time = mesh_time(step.time, step.stored_at, self._clock)
            empty = None if failed or event.observation is None else is_empty(event.observation)
            call = ToolCall(failed, empty, event.tool[:MAX_CULPRIT])
            observe(
                agent, call, of_work(agent, step.cause, step.sequence, time, tool, step.marks), self.settings
            )
        return None

    def take_end(self, tx: Transaction[Agent], end: Delivery[RunEnd]) -> None:
        agent, run_id, now = tx.state, end.event.run_id, self._clock.at(end.time)
        run, time = agent.run(run_id) or Run(), mesh_time(end.time, end.stored_at, self._clock)
        agent.put_run(run_id, None)
        if not run.ended or end.time > run.ended[0] + REUSED_AFTER:
            self._observe_end(agent, run, end, time)
        found = run.end(end, now, self.settings.runs)
        agent.put_run(run_id, run)
        self._conclude(tx, run_id, run, found, now, is_gone=agent.ended_runs > self._limit)
        self._observe_finished(agent, run, time)

    def _observe_end(self, agent: Agent, run: Run, end: Delivery[RunEnd], time: float) -> None:
        event, origin = end.event, of_work(agent, end.cause, end.sequence, time, marks=end.marks)
        # A code, such as 429 or RateLimitError, is not the user's text.
        error = event.error if event.error and (self._store_text or event.error.isalnum()) else ""
        observe(agent, RunResult(not event.success, error[:MAX_CULPRIT]), origin, self.settings)
        if event.success and agent.overview.has_steps:
            if kind := run.task_kind or agent.overview.stepless.pop(crc32(event.run_id.encode()), None):
                origin.tags = (origin.tags or {}) | {TASK: kind}
            observe(agent, ToolsUsed(bool(run.steps or run.started)), origin, self.settings)

    def wake(self, tx: Transaction[Agent], run_id: str, now: float) -> None:
        if run := tx.state.run(run_id):
            found = run.wake(now, self.settings.runs)
            self._conclude(tx, run_id, run, found, now, is_gone := run.next_wake(self.settings.runs) <= now)
            if is_gone or run.ended:
                self._observe_finished(tx.state, run, now)

    def follow(self, tx: Transaction[Agent], about: Subject, now: float) -> None:
        run = tx.state.run(run_id := about.run_id or "")
        follow((run := run or Run()).followed, about, is_asked=True)
        self._conclude(tx, run_id, run, [], now, is_gone=run_id not in tx.state.runs)

    def _conclude(
        self,
        tx: Transaction[Agent],
        run_id: str,
        run: Run,
        found: list[Detection],
        now: float,
        is_gone: bool = False,
    ) -> None:
        """After each change to a run: report on it, and set its timer or forget it."""
        agent = tx.state
        agent.findings += found
        for detection in found:
            if detection.kind in ABOUT_A_RUN:
                run.was_stuck = True
                follow(run.followed, Subject(kind=detection.kind, run_id=run_id))
        for each in run.followed:
            condition = FORGOTTEN if is_gone else run.condition(each.kind)
            if health := each.report(condition, agent.name, run_id, now, self.settings.report_every):
                agent.findings.append(health)
        run.followed = [each for each in run.followed if not each.is_over]
        tx.set_timer(TIMER + run_id, None if is_gone else run.next_wake(self.settings.runs))
        if is_gone:
            agent.put_run(run_id, None)

    def _observe_finished(self, agent: Agent, run: Run, time: float) -> None:
        """Once for each run that took a step: when it has ended, or when it is forgotten without an end."""
        if run.last and (run.steps or run.was_stuck):
            fingerprint = b"" if run.was_stuck else run_fingerprint(run.tally)
            observe(
                agent,
                FinishedRun(fingerprint),
                of_work(agent, *run.last, time, run.task_kind, run.marks),
                self.settings,
            )
        run.last = None
