"""python -m tests.model_simulator.plants: takes one fix at a time out of a copy of the real code.

Each plant gives a wrong result that people would meet. The simulator gets no hint: it runs its plain seeds in
order. A catch is a failure of the kind that the plant expects, on a seed that passes with nothing planted.
"""

from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tests.model_simulator.describing import describe
from tests.model_simulator.failures import Kind
from tests.model_simulator.runs import run_seed
from tests.model_simulator.scenarios import invent
from tests.model_simulator.shrinking import shrink
from tests.support.planting import SeedFile, run_planted, search_command

RECORDED_SEEDS = SeedFile(Path(__file__).with_name("plant_seeds.json"))
SEARCHED_SEEDS = 400
SEEDS_TO_RECORD = 1  # only a change to the generator moves a catch, and that would move a spare too
NO_CATCH = (Kind.CRASHED, Kind.STALLED, Kind.MODELS_REFUSED)  # these show only that the code does not run


class Plant:
    def __init__(self, expected, *edits):
        self.expected = expected
        self.edits = edits


PLANTS = {
    "a rebuild takes over a neighbour": Plant(
        Kind.MISSING_REFUSAL,
        ("backfill/options.py", "if self.adopt:", 'if self.adopt or state.phase != "new":'),
    ),
    "a view of only key fields takes a foreign row": Plant(
        Kind.MISSING_REFUSAL,
        (
            "backfill/refusals/checks.py",
            'if "foreign" in others and',
            'if "foreign" in others and (not view.copy or view.copy.columns) and',
        ),
        (
            "operators/copy/load.py",
            "adopt = may_replace(self._context, found)",
            "adopt = may_replace(self._context, found) or not self._copy.columns",
        ),
    ),
    "old rows stay after a change of key": Plant(
        Kind.STRAY_ROW,
        ("backfill/leftovers.py", "for footprint in moved:", "for footprint in ():"),
    ),
    "a dead letter keeps undeclared attributes": Plant(
        Kind.VALUE_LEFT_BEHIND,
        ("state/dead_letters.py", "if self.attributes_read is None or", "if True or"),
    ),
    "a redefined member keeps what it retained under the old meaning": Plant(
        Kind.MISSING_REFUSAL,
        (
            "backfill/redefinition.py",
            "part_name(member) not in changes",
            "member.attribute in before.attributes",
        ),
    ),
    "a lifetime count misses the creations in a gap": Plant(
        Kind.WRONG_ROW,
        (
            "operators/aggregate/retention.py",
            "loaded = await _across_a_gap(",
            "stale = {a.attribute for a in kept} & old.sums.keys() & old.retained.sums.keys()\n"
            "        loaded = replace(loaded, sums=loaded.sums | {name: old.sums[name] for name in stale})\n"
            "        loaded = await _across_a_gap(",
        ),
    ),
    "a count of removals goes down": Plant(
        Kind.WRONG_ROW,
        (
            "operators/aggregate/steps.py",
            "_retaining(place, part) for part in (was if",
            '_retaining(place, -1 if event == "removed" and not getattr(aggregate, "field", 1) else part)'
            " for part in (was if",
        ),
    ),
    "verify passes an edited member that outlives its source": Plant(
        Kind.VERIFY_MISSED,
        ("operators/aggregate/row_comparison.py", " or row.retained.has(aggregate.attribute)", ""),
    ),
    "a bare rebuild delivers to a consumer again": Plant(
        Kind.WRONG_DELIVERY,
        (
            "backfill/options.py",
            "in self.named",
            "in self.named or (self.by_command and not self.named)",
        ),
    ),
    "a counter whose row was deleted stays wrong": Plant(
        Kind.WRONG_ROW,
        (
            "rows/damage.py",
            "        before = item_of(record.old)\n",
            "        if self._has_aggregate_rows and not record.new and not record.expired:\n"
            "            return False\n"
            "        before = item_of(record.old)\n",
        ),
        ("operators/aggregate/lane_folds.py", "folded_row.sums[name] < 0", "False"),
    ),
    "a second deployment takes the rows": Plant(
        Kind.MISSING_REFUSAL,
        ("backfill/options.py", "if self.by_command:", "if True:"),
    ),
    "an item without its tag is skipped in silence": Plant(
        Kind.MISSING_LETTER,
        ("plan/recognition.py", "elif tag is None and", "elif False and"),
    ),
    "a view's empty row counts as a source": Plant(
        Kind.WRONG_ROW,
        ("rows/source_items.py", "if not members or", "if True or"),
    ),
    "verify counts bookkeeping as rows": Plant(
        Kind.VERIFY_MISCOUNTED,
        ("admin/verify/audit.py", "if coverage.counted:", "if True:"),
    ),
    "verify calls rows missing in a view that follows only some events": Plant(
        Kind.VERIFY_FALSE_ALARM,
        ("operators/copy/compare.py", "return not self._copy.has_every_item", "return False"),
    ),
    "an edited module constant goes unseen": Plant(
        Kind.MISSING_REFUSAL,
        (
            "compiler/fingerprints/describing/variables.py",
            "described = describer.value(value)",
            "described = describer.value(0 if type(value) is int else value)",
        ),
    ),
    "an item counts for a like entity of another table": Plant(
        Kind.WRONG_ROW,
        ("dynamo/images.py", "if record.table != entity.table.declared:", "if False:"),
    ),
    "ge leaves out its bound": Plant(
        Kind.WRONG_ROW,
        ("plan/predicates.py", "_in_order(operator.ge)", "_in_order(operator.gt)"),
    ),
    "equal maps count once": Plant(
        Kind.WRONG_ROW,
        (
            "dynamo/elements.py",
            "            yield ElementImage(",
            "            if element not in outer[name][:place]:\n                yield ElementImage(",
        ),
    ),
    "a key in one case is taken to tell items apart": Plant(
        Kind.WRONG_ROW,
        (
            "compiler/feeds.py",
            "set(rows.key.fields) <= known",
            "set(rows.key.fields) <= set(fields.values())",
        ),
    ),
    "an average is rounded to 28 digits": Plant(
        Kind.WRONG_ROW,
        ("operators/aggregate/row_state.py", "_STORED.divide(total, count)", "total / count"),
    ),
    "a distinct count counts equal values again": Plant(
        Kind.WRONG_ROW,
        (
            "operators/aggregate/value_counts.py",
            "self.live + times * (count.items > 0)",
            "self.live + times * count.items",
        ),
    ),
    "changes reach a row after its time": Plant(
        Kind.EXPIRED_ROW_CHANGED,
        ("rows/expiry.py", "self._table.now() + CLOCK_ERROR >= time", "self._table.now() - 600 >= time"),
    ),
    "a consumer misses the changes to a derived field that it names": Plant(
        Kind.WRONG_DELIVERY,
        (
            "operators/delivery/following.py",
            "not is_own_write(record, old, new, projector.derived_read)",
            "not is_own_write(record, old, new, ())",
        ),
    ),
    "equal maps share an idempotency key": Plant(
        Kind.WRONG_DELIVERY,
        ("operators/delivery/consumer_changes.py", "{event} {pack(place).decode()}", "{event}"),
    ),
}


class Trial(NamedTuple):
    seed: int
    kind: str | None  # the name of its failure's kind, if it failed
    failure: str


class Example(NamedTuple):
    """A failing scenario, shrunk."""

    kind: str
    steps: int
    projections: int
    text: str


def trial(seed):
    failure = run_seed(seed).failure
    return Trial(seed, failure and failure.kind.name, str(failure or "")[:200])


def example(seed):
    scenario, failure = shrink(invent(seed))
    text = f"{describe(scenario)}\n\n{failure}"
    return Example(failure.kind.name, len(scenario.steps), len(scenario.models.projections), text)


def catches(plant, seeds, most=1):
    """The first trials that catch the fault."""
    with closing(run_planted(plant.edits, "tests.model_simulator.plants:trial", seeds)) as results:
        failed = (tried for tried in map(Trial._make, results) if tried.kind == plant.expected.name)
        return list(islice((tried for tried in failed if run_seed(tried.seed).failure is None), most))


def catches_of(name, searched=SEARCHED_SEEDS, most=1):
    """Tries the seeds that caught this plant before, and then searches."""
    return RECORDED_SEEDS.replay_then_search(name, partial(catches, PLANTS[name]), range(searched), most)


def shrunk(plant, seed):
    """The small example of a seed that fails on the planted code."""
    (result,) = run_planted(plant.edits, "tests.model_simulator.plants:example", [seed])
    return Example(*result)


main = search_command(PLANTS, catches_of, RECORDED_SEEDS, SEARCHED_SEEDS, SEEDS_TO_RECORD)

if __name__ == "__main__":
    main()
