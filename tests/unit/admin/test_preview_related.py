"""What `rebuild --dry-run` foretells of joins, lookups and cascades, beside what a rebuild then does."""

import pytest

from model_defs import chirp
from tailrace.admin.preview import sample
from tailrace.admin.preview.wording import describe_estimate
from tailrace.admin.rebuild import dry_run_rebuild
from tests.support.world import World, virtual
from tests.unit.admin.library import CASCADE, CLEAR, JOIN, LOOKUP, LOOKUP_VIEW, book, library, shelf


def written(world):
    return sum(world.store.meter.write_units.values())


async def dry_run(world, *names, **options):
    """Returns the estimate, which must have written nothing."""
    before = written(world)
    estimate = await dry_run_rebuild(world.app(only=names), **options)
    assert written(world) == before
    return estimate


def books_on_shelves(world):
    return {row["bookId"] for row in world.raw() if row["SK"] == "BOOK" and "shelfId" in row}


@pytest.mark.parametrize(
    "part", [JOIN, LOOKUP, LOOKUP_VIEW, CASCADE], ids=["join", "lookup", "view", "cascade"]
)
@virtual
async def test_it_foretells_the_write_units_of_a_first_build(tmp_path, part):
    world = World(library(tmp_path, part))
    world.put(*map(shelf, range(5)), *(book(n, n % 5) for n in range(300)))
    world.store.meter.reset()

    estimate = await dry_run(world)
    assert await world.catch_up()
    assert estimate.projections[0].load.rows == pytest.approx(300)
    assert estimate.write_units == pytest.approx(written(world), rel=0.2)


def fill_chirp(world, authors, followers, posts):
    for author in map(str, range(authors)):
        world.put(
            *(
                chirp.Follow(followerId=f"{author}-{n}", followeeId=author, since="2")
                for n in range(followers)
            )
        )
        for n in range(posts):
            world.put(chirp.Post(postId=f"{author}-{n}", authorId=author, text="t", createdAt="13"[n % 2]))


@virtual
async def test_it_counts_only_the_pairs_that_pass():
    world = World(chirp)
    fill_chirp(world, authors=2, followers=40, posts=6)

    (timeline,) = (await dry_run(world, "timeline")).projections
    assert timeline.load.rows == pytest.approx(2 * 40 * 3)
    assert not timeline.load.doubt


@virtual
async def test_it_scales_a_sample_s_pairs_by_both_tables_and_says_that_it_is_rough(monkeypatch):
    monkeypatch.setattr(sample, "_SEGMENT_ITEMS", 8)
    world = World(chirp)
    fill_chirp(world, authors=10, followers=40, posts=40)

    estimate = await dry_run(world, "timeline")
    assert estimate.projections[0].load.rows == pytest.approx(10 * 40 * 20, rel=0.3)
    assert "the rows may be many more or fewer" in describe_estimate(estimate)


@pytest.mark.parametrize("segment_items", [250, 1], ids=["small", "large"])
@pytest.mark.parametrize(("part", "verb"), [(CASCADE, "delete"), (CLEAR, "clear")], ids=["delete", "clear"])
@virtual
async def test_it_says_which_children_a_cascade_would_take(tmp_path, monkeypatch, part, verb, segment_items):
    monkeypatch.setattr(sample, "_SEGMENT_ITEMS", segment_items)
    world = World(library(tmp_path, part))
    world.put(shelf("s"), shelf("removed"), *map(book, range(40)), book("orphan", "never"))
    assert await world.catch_up()
    world.delete(shelf("removed"))
    assert await world.catch_up()
    world.put(book("late", "removed"))
    before = books_on_shelves(world)

    text = describe_estimate(await dry_run(world))
    assert f"would {verb} 1 row, such as (PK='BOOK#late', SK='BOOK')" in text
    assert "would leave 1 row, such as (PK='BOOK#orphan', SK='BOOK')" in text
    assert books_on_shelves(world) == before
    await world.rebuild()
    assert books_on_shelves(world) == before - {"late"}


@virtual
async def test_removals_on_an_earlier_stream_take_no_child(tmp_path):
    world = World(library(tmp_path, CASCADE))
    world.put(shelf("s"))
    assert await world.catch_up()
    world.delete(shelf("s"))
    assert await world.catch_up()
    world.set_stream("NEW_AND_OLD_IMAGES")
    world.put(book("late"))

    children = (await dry_run(world)).projections[0].children
    assert (children.taken.count, children.orphans.count) == (0, 1)
    await world.rebuild()
    assert books_on_shelves(world) == {"late"}


@virtual
async def test_a_large_table_is_not_scanned_for_a_cascade_that_has_seen_no_removal(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "_SEGMENT_ITEMS", 1)
    world = World(library(tmp_path, CASCADE))
    world.put(*map(book, range(100)))
    assert await world.catch_up()
    world.store.meter.reset()

    assert "would delete 0 rows" in describe_estimate(await dry_run(world))
    assert world.store.meter.calls["Scan"] == 16


@virtual
async def test_it_foretells_the_refusal_to_take_over_an_attribute(tmp_path):
    world = World(library(tmp_path, LOOKUP))
    world.put(shelf("s"), book(1, room="theirs"))

    assert "would be refused" in describe_estimate(await dry_run(world))
    assert await world.refusals()
    assert "would change 1 row" in describe_estimate(await dry_run(world, adopt=True))


@virtual
async def test_it_compares_a_redefined_join_s_rows_with_its_new_pairs(tmp_path):
    world = World(library(tmp_path, JOIN))
    world.put(shelf("s"), book(1), book(2), book(3, title="other"))
    assert await world.catch_up()
    world.use(
        library(tmp_path, JOIN.replace("join=", 'schema_version=2, where=Book.title.eq("title"), join='))
    )

    assert "would delete 1 row, such as (PK='PLACED#3'" in describe_estimate(await dry_run(world))
