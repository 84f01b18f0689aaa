"""Takes a state to a fixed point of its rule's update, in few passes. It knows no device."""

import math
from collections.abc import Callable
from itertools import cycle

import numpy as np

from fcmseg.arrays import FEW_CHANNELS, Array, Floats
from fcmseg.core.rules import Rule, Step
from fcmseg.core.rules.hard import nearest_center
from fcmseg.core.summary import Summary
from fcmseg.core.workspace import Pass
from fcmseg.records import record
from fcmseg.threads import CACHE_VALUES, blocks

# The shares that float32 leaves uncertain of a center's coordinates, and of an objective.
CENTER_NOISE, OBJECTIVE_NOISE = 5e-7, 2e-7
MAX_STEP_RATIO = 0.99
# If this many accelerated passes gain nothing, the steps that remain are float32's rounding.
STALLED_PASSES = 100
# A step minimises a quadratic bound on the objective, so any multiple below 2 still descends.
OVERRELAXATION = 1.8
ROUND_STEPS = 10
# A race is over once its leaders' objectives are within this share: they have found one optimum.
LEVEL = 1e-4
# L-BFGS remembers this many moves.
MEMORY = 30
# A move that finds less than this share of the curvature expected, or none, counts as finding that.
MIN_CURVATURE = 0.2
# A move that promises less than this share of the plain step's gain shows the memory to be stale.
MIN_GAIN = 0.1
# The slope costs a pass over the summary for each coordinate, and a cubic solve.
MAX_NEWTON_COORDINATES = 200
# With more classes, the summary's slope is too rough to help.
MAX_NEWTON_CLASSES = 32
# Slower modes than this are beyond what a summary can estimate.
MAX_CONTRACTION = 0.98
# After n passes, about n times this many plain steps are left to gain, at most.
STEPS_PER_PASS = 10

# A penalty adds a term to the objective: it returns the step that the given states then take.
Penalty = Callable[[Step, Floats], Step]


@record
class Update:
    """A rule's step over some samples, for a stack of states at once."""

    full_pass: Pass
    rule: Rule
    penalty: Penalty | None = None
    spare_points: Summary | None = None  # where a center that attracts nothing is moved to

    def __call__(self, states: Floats) -> Step:
        step = self.rule.step(self.full_pass, states)
        if self.penalty is not None and step.weights.all():
            return self.penalty(step, states)
        if self.spare_points is not None and not step.weights.all():
            for state, empty in zip(step.moved, step.weights[..., 0] == 0, strict=True):
                reseed(state, np.flatnonzero(empty), self.spare_points)
        return step


@record
class Solution:
    """Where an iteration ended."""

    state: Floats
    history: tuple[float, ...]  # the objective after each pass
    converged: bool


@record
class Stop:
    """The test of convergence: that centers move less than `tol` of the data's range."""

    tol: float
    max_iter: int
    span: float
    weight: float  # of all the samples
    # Without the summary's curvature, the way to go may be this many plain steps and not show.
    slowness: float
    loss: float = 0.0  # it may also stop once no more than this share of the objective is left
    patience: int = 1  # but not before so many passes

    def spread(self, objective: float) -> float:
        """Return about how far a sample is from its center."""
        return max(math.sqrt(abs(objective) / self.weight), 1e-7 * self.span)

    def reach(self, objective: float) -> float:
        """Return the longest move. With many classes, centers travel far beyond their spread."""
        return max(self.spread(objective), self.span / 16)

    def allowance(self, objective: float) -> float:
        """Return the longest move that counts as converged."""
        # A fill value far from the signal stretches the range; the classes' spread does not.
        return self.tol * min(self.span, 32 * self.spread(objective))

    def leaves_little(self, history: list[float], step: Floats, weights: Floats) -> bool:
        """Return whether what is left to gain seems to be under the share `loss`."""
        if not self.loss or len(history) < self.patience:
            return False
        # A shift must pass along a row of classes, which takes its length squared in steps. Such
        # slow shifts are what remains after a few passes.
        row = len(step) ** (1 / step.shape[1])
        steps = min(2 * row**2, STEPS_PER_PASS * len(history))
        by_step = steps * float(np.vdot(weights * step, step))
        # Gains dwindle slowly, so about as much is to come as the later half of the passes gave.
        # The first only undid the noise of a summary.
        by_trend = history[min(max((len(history) - 1) // 2, 1), len(history) - 1)] - history[-1]
        return max(by_step, by_trend) <= self.loss * history[-1]


class QuasiNewton:
    """Limited-memory BFGS with Powell's damping, starting from `newton` or from the plain step.

    The plain step times each class's weight is minus half the objective's gradient, so the fixed
    point can be sought as a minimum. Unlike a search for a zero of the step, that is not drawn to
    saddles, which abound where classes are many.
    """

    def __init__(self, newton: Floats | None = None) -> None:
        self.newton = newton
        self._last: tuple[Floats, Floats, Floats] | None = None  # a move, and its step and weights
        self._memory: _Memory | None = None
        self._stretch = 1.0

    @property
    def extrapolates(self) -> bool:
        return self.newton is not None or self._memory is not None

    def propose(self, step: Floats, weights: Floats, reach: float = math.inf) -> Floats:
        """Return the next move, given the plain `step` from where the last move led."""
        shape = step.shape
        step, weights = step.ravel(), weights.repeat(shape[-1])

        def first_guess(downhill: Floats) -> Floats:
            if self.newton is None:
                return self._stretch * downhill / weights
            return self.newton @ downhill

        if self._last is not None:
            self._learn(*self._last, step)
        downhill = weights * step
        move = self._memory.refine(first_guess, downhill) if self._memory else first_guess(downhill)
        # A longer move could leap into another optimum's basin.
        if (length := np.abs(move).max()) > reach:
            move *= min(1, max(reach, np.abs(step).max()) / length)
        if self._memory and not move.dot(downhill) > MIN_GAIN * step.dot(downhill):
            self.newton, self._memory, self._stretch, move = None, None, 1.0, step
        self._last = move, step, weights
        return move.reshape(shape)

    def _learn(self, move: Floats, last_step: Floats, weights: Floats, step: Floats) -> None:
        """Remember a move, and the damped change of the gradient over it."""
        expected, left = weights * last_step, weights * step
        modelled, remaining = move.dot(expected), move.dot(left)
        if not modelled > 0:  # only by rounding
            return
        if remaining > (limit := (1 - MIN_CURVATURE) * modelled):
            left, remaining = left * (limit / remaining), limit
        change, curvature = expected - left, modelled - remaining
        self._memory = self._memory or _Memory(len(move))
        self._memory.add(move, change, curvature)
        self._stretch = max(1.0, curvature / change.dot(change / weights))


class _Memory:
    """The last moves and the gradient's change over each, in a ring."""

    def __init__(self, size: int) -> None:
        self._moves, self._changes = np.zeros((2, MEMORY, size))
        self._curvatures = np.zeros(MEMORY)
        # The inverse of the triangle of moves times later changes does BFGS's two loops at once.
        self._inverse = np.zeros((MEMORY, MEMORY))
        self._slots = cycle(range(MEMORY))

    def add(self, move: Floats, change: Floats, curvature: float) -> None:
        slot, inverse = next(self._slots), self._inverse
        inverse[slot] = 0  # the oldest pair has no other entry
        inverse[:, slot] = inverse.dot(self._moves.dot(change)) / -curvature
        inverse[slot, slot] = 1 / curvature
        self._moves[slot], self._changes[slot], self._curvatures[slot] = move, change, curvature

    def refine(self, first_guess: Callable[[Floats], Floats], downhill: Floats) -> Floats:
        """Return the inverse Hessian, which starts as `first_guess`, times `downhill`."""
        shares = self._inverse.dot(self._moves.dot(downhill))
        move = first_guess(downhill - shares.dot(self._changes))
        mismatch = self._curvatures * shares - self._changes.dot(move)
        move += mismatch.dot(self._inverse).dot(self._moves)
        return move


def newton_matrix(update: Update, state: Floats, nudge: float) -> Floats | None:
    """Return the objective's inverse Hessian on a summary, by central differences of the update.

    The samples' curvature is nearly the summary's, so this turns their gradient into a move that
    lands almost on their fixed point.
    """
    size = state.size
    if size > MAX_NEWTON_COORDINATES or len(state) > MAX_NEWTON_CLASSES:
        return None
    nudges = nudge * np.eye(size).reshape(size, *state.shape)
    moved, _, weights = update(np.concatenate([state + nudges, state - nudges]))
    if not weights.all():
        return None
    # Scaled by the roots of the weights, the slope is symmetric.
    roots = np.sqrt(weights.mean(axis=0)).repeat(state.shape[1])[:, None]
    slope = (moved[:size] - moved[size:]).reshape(size, size).T / (2 * nudge) * roots / roots.T
    rates, modes = np.linalg.eigh((slope + slope.T) / 2)
    modes /= roots
    return np.asarray((modes / (1 - MAX_CONTRACTION * rates.clip(0, 1))) @ modes.T)


def solve(
    update: Update, state: Floats, stop: Stop, accelerator: QuasiNewton | None = None
) -> Solution:
    """Iterate the update from `state`, rejecting any accelerated move that raises the objective."""
    history: list[float] = []
    plain, extrapolated, last_movement = state, False, math.inf
    while len(history) < stop.max_iter:
        (moved,), (objective,), (weights,) = update(state[np.newaxis])
        if extrapolated and not objective <= history[-1] + OBJECTIVE_NOISE * abs(history[-1]):
            history.append(history[-1])
            state, extrapolated, accelerator = plain, False, QuasiNewton()
            continue
        history.append(float(objective))
        plain, step = moved, moved - state
        movement = float((np.abs(step) - CENTER_NOISE * np.abs(moved)).max())
        if movement <= 0:
            break
        move = step
        if not weights.all():  # a center has jumped, so what was learnt no longer holds
            accelerator = accelerator and QuasiNewton()
        elif accelerator:
            move = accelerator.propose(step, weights, stop.reach(objective))
        if weights.all() and stop.leaves_little(history, step, weights):
            break
        # Where convergence is slow, the plain step is far shorter than the way still to go.
        if update.rule.is_fuzzy and accelerator and not _stalled(history, STALLED_PASSES):
            slowness = stop.slowness if accelerator.newton is None else 1
            movement = max(slowness * movement, float(np.abs(move - step).max()))
        elif update.rule.is_fuzzy and accelerator:
            # At a high m, rounding alone can keep even the plain step above the allowance.
            if _stalled(history, 2 * STALLED_PASSES) and movement <= stop.tol * stop.span:
                break
        elif update.rule.is_fuzzy:
            # Steps that shrink by a steady ratio add up to a geometric series.
            ratio, last_movement = min(movement / last_movement, MAX_STEP_RATIO), movement
            movement /= 1 - ratio
        if movement <= stop.allowance(objective):
            break
        state, extrapolated = state + move, bool(accelerator and accelerator.extrapolates)
    else:
        return Solution(plain, tuple(history), converged=False)
    # The last step is taken only if the objective, which is known before it, would not show it.
    unnoticed = (weights * step**2).sum() <= OBJECTIVE_NOISE * abs(objective)
    return Solution(plain if unnoticed else state, tuple(history), converged=True)


def _stalled(history: list[float], passes: int) -> bool:
    """Return whether the last so many passes gained nothing."""
    if len(history) <= passes:
        return False
    return history[-1 - passes] - history[-1] <= OBJECTIVE_NOISE * abs(history[-1])


def advance(update: Update, starts: Floats, steps: int) -> tuple[Floats, Floats]:
    """Return a stack of states after some steps, and their objectives before the last step."""
    for _ in range(steps - 1):
        starts = starts + OVERRELAXATION * (update(starts).moved - starts)
    return update(starts)[:2]


def race(update: Update, starts: Floats) -> Floats:
    """Return the best of many states, advancing all and dropping two thirds after each round."""
    while len(starts) > 1:
        starts = heat(update, starts)
    return np.asarray(starts[0])


def heat(update: Update, starts: Floats) -> Floats:
    """Return the best third of some states after a round of steps, or the best if those agree."""
    starts, objectives = advance(update, starts, ROUND_STEPS)
    leaders = starts[np.argsort(objectives, kind="stable")[: -(-len(starts) // 3)]]
    if len(leaders) > 2:
        moved, objectives, _ = update(leaders)
        if objectives.max() - objectives.min() <= LEVEL * abs(objectives[0]):
            return moved[:1]
    return leaders


def reseed(state: Floats, empty: Array, summary: Summary) -> None:
    """Move each empty center, in place, to the point that the others serve worst."""
    if not 0 < len(empty) < len(state):
        return
    centers = state[:, : summary.points.shape[1]]
    others = np.delete(centers, empty, axis=0)
    points, nearest = summary.points, nearest_center(summary.loaded, others) - 1
    errors = np.empty(len(points))
    for span in blocks(len(points), CACHE_VALUES // points.shape[1]):
        # Or the rounding of a center on a far fill value would outweigh the whole signal.
        gaps = np.abs(points[span] - others[nearest[span]]) - CENTER_NOISE * np.abs(points[span])
        errors[span] = np.square(gaps.clip(min=0)).sum(axis=1)
    for index in empty:
        worst = np.argmax(errors * summary.weights)
        if errors[worst] == 0:
            return
        centers[index] = points[worst]
        errors = np.minimum(errors, squared_distances(points, points[worst, np.newaxis])[:, 0])


def squared_distances(rows: Floats, columns: Floats) -> Floats:
    """Return the (..., n, k) squared distances between (..., n, d) and (..., k, d) points."""
    shape, channels = (*rows.shape[:-1], columns.shape[-2]), rows.shape[-1]
    squares = np.zeros(shape)
    if channels > FEW_CHANNELS:
        for span in blocks(shape[-2], CACHE_VALUES // max(columns.size, 1)):
            differences = rows[..., span, None, :] - columns[..., None, :, :]
            squares[..., span, :] = np.vecdot(differences, differences)
        return squares
    for channel in range(channels):
        difference = rows[..., :, None, channel] - columns[..., None, :, channel].copy()
        squares += np.square(difference, out=difference)
    return squares


def center_distances(centers: Floats) -> Floats:
    """Return the (..., c, c) distances between (..., c, d) centers."""
    return np.sqrt(squared_distances(centers, centers))


def center_gaps(centers: Floats) -> Floats:
    """Return the (c, c) distances between centers, with infinity from each to itself."""
    gaps = center_distances(centers)
    np.fill_diagonal(gaps, np.inf)
    return gaps


def least_gap(centers: Floats) -> float:
    """Return the distance between the nearest two centers, or infinity if there is only one."""
    return float(center_gaps(centers).min(initial=np.inf))
