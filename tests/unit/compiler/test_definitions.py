"""A stored definition changes exactly when the meaning does."""

import decimal
import itertools
import json
import os
import subprocess
import sys

import pytest

import tailrace as tr
from tailrace.compiler.loading import load_plan
from tailrace.plan.corrections import misread_by_first_release
from tailrace.plan.definitions import changed_parts, data_for, lacks_data, to_store
from tailrace.plan.meaning import fingerprint
from tests.unit.compiler.definition_cases import (
    CACHE,
    CHANGES,
    HELPERS,
    LAMBDAS,
    NO_CHANGES,
    PARSER,
    PRELUDE,
    WRAPPER,
    computed,
    mapper,
    mapper_from,
    view,
)

_folders = itertools.count()


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(autouse=True)
def _own_decimal_context():
    with decimal.localcontext():
        yield


def write(tmp_path, text, old="", new=""):
    """Writes a models file, with `old` replaced by `new`, in a new folder and under a new name each time."""
    folder = tmp_path / f"deploy{next(_folders)}"
    folder.mkdir()
    assert old in PRELUDE + text + HELPERS
    (folder / "helpers.py").write_text(HELPERS.replace(old, new))
    (folder / f"{folder.name}.py").write_text((PRELUDE + text).replace(old, new))
    return folder / f"{folder.name}.py"


def load(tmp_path, text, old="", new=""):
    """Writes and loads a models file, and returns its projection."""
    return load_plan(write(tmp_path, text, old, new)).projections["it"]


@pytest.mark.parametrize("case", [*CHANGES, *NO_CHANGES])
def test_an_edit_is_a_change_if_it_alters_the_meaning(tmp_path, case):
    text, old, new = (CHANGES | NO_CHANGES)[case]
    built = to_store(load(tmp_path, text))
    assert not changed_parts(built, load(tmp_path, text))
    assert bool(changed_parts(built, load(tmp_path, text, old, new))) == (case in CHANGES)


FINGERPRINTS = """
import json, sys
from tailrace.compiler.loading import load_plan
from tailrace.plan.definitions import to_store
print(json.dumps([to_store(load_plan(path).projections["it"]).data["parts"] for path in sys.argv[1:]]))
"""


@pytest.mark.parametrize("seed", ["1", "2"])
def test_fingerprints_are_the_same_in_every_process(tmp_path, seed):
    paths = [write(tmp_path, text) for text, _, _ in (CHANGES | NO_CHANGES).values()]
    environment = os.environ | {"PYTHONHASHSEED": seed}
    found = json.loads(subprocess.check_output([sys.executable, "-c", FINGERPRINTS, *paths], env=environment))
    assert fingerprint(found) == "bbb1e45c3b643585"  # they are stored, so every Python version must agree


@pytest.mark.parametrize(
    ("before", "value"),
    [
        ("def f(): raise tr.BadRecord('no')", "f()"),
        ("from tailrace import BadRecord\ndef f(): raise BadRecord('no')", "f()"),
        ("class Unpriced(tr.BadRecord): pass", "Unpriced"),
        ("from tailrace import Change\nHINT = Change[Sale]", "Change, 'w': HINT"),
        ("from tailrace import count", "count"),
        ("", "Sale, 'w': str(row)"),
        ("", "table.name"),
        ("GET = operator.itemgetter(tr.Change)", "GET"),
        ("CALL = operator.methodcaller('check', error=tr.BadRecord)", "CALL"),
    ],
)
def test_moving_one_of_tailrace_s_own_modules_changes_nothing(tmp_path, monkeypatch, before, value):
    text = mapper(before, value)
    built = to_store(load(tmp_path, text))
    for moved in (tr.BadRecord, tr.Change, tr.Entity, tr.Attr, tr.Table, tr.count):
        monkeypatch.setitem(sys.modules, "tailrace.elsewhere", sys.modules[moved.__module__])
        monkeypatch.setattr(moved, "__module__", "tailrace.elsewhere")
    assert not changed_parts(built, load(tmp_path, text))


def test_a_function_in_a_methodcaller_counts_by_its_code(tmp_path):
    text = mapper("SORT = operator.methodcaller('sort', key=lambda n: n % 11)", "SORT([1])")
    built = to_store(load(tmp_path, text))
    assert not changed_parts(built, load(tmp_path, text))
    assert changed_parts(built, load(tmp_path, text, "11", "12"))


def test_only_the_part_that_reads_an_edited_value_changes(tmp_path):
    text = computed("self.amount * RATE", "RATE = 1") + "    rows = tr.count(Sale)\n"
    changes = changed_parts(to_store(load(tmp_path, text)), load(tmp_path, text, "RATE = 1", "RATE = 2"))
    assert changes == {
        "attribute n": "attribute n depends on a function, value, field or key that has changed"
    }


def test_what_a_function_keeps_as_it_runs_changes_nothing():
    class Sale(tr.Entity, table=tr.Table("sales", pk="PK"), pk="{id}"):
        id: tr.Attr[str]

    class Counting:
        def __init__(self):
            self.calls = 0
            self.seen = {"a": 1}

        def __call__(self, sale):
            self.calls += 1
            log.append(sale.id)
            return {"n": self.seen.setdefault(sale.id, 0)}

    log = []
    declared = tr.projector(Sale, sink="s", name="it")(Counting())
    built = to_store(load_plan([declared]).projections["it"])
    declared(Sale(id="b"))
    assert not changed_parts(built, load_plan([declared]).projections["it"])


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (mapper("", "eval(row.note)"), "what it reaches through eval"),
        (mapper("R = [lambda n: globals()[n]]", "R[0]('x')"), "through globals"),
        (mapper("exec('def f(): return 1')", "f()"), "the source of f"),
        (mapper("globals()['E'] = json.JSONEncoder()", "E.encode(1)"), "JSONEncoder holds .in `E`"),
        (mapper("class K: pass\nfor k in [K]: k.E = json.JSONEncoder()", "K.E"), "holds .in `K.E`"),
    ],
)
def test_what_cannot_be_seen_is_refused(tmp_path, text, says):
    with pytest.raises(tr.ModelError, match=f"cannot see .*{says}.*at the top level"):
        load(tmp_path, text)


@pytest.mark.parametrize(
    ("before", "value"),
    [(CACHE, "slow(1)"), ("L = threading.local()\ndef f(): L.used = True", "f()")],
)
def test_a_cache_that_is_empty_once_the_models_have_loaded_never_counts(tmp_path, before, value):
    path = write(tmp_path, mapper(before, value))
    namespace = {"__name__": "cached", "__file__": str(path)}
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    built = to_store(load_plan([namespace["it"]]).projections["it"])
    namespace["it"](None)
    assert not changed_parts(built, load_plan([namespace["it"]]).projections["it"])


@pytest.mark.parametrize("making", ["L = threading.local()", "class K(threading.local): x = 1\nL = K()"])
def test_a_thread_s_variable_that_is_filled_at_import_is_refused(tmp_path, making):
    with pytest.raises(tr.ModelError, match=r"threading\.local that is filled at import.*plain variable"):
        load(tmp_path, mapper(f"{making}\nL.x = 11", "getattr(L, 'x', 1)"))


def test_a_parser_counts_by_what_it_read_from_a_file(tmp_path):
    def reading(rate):
        (tmp_path / "rates.ini").write_text(f"[a]\nx = {rate}\n")
        return load(tmp_path, mapper(f"{PARSER}P.read({str(tmp_path / 'rates.ini')!r})", "P.get('a', 'x')"))

    built = to_store(reading(1))
    assert not changed_parts(built, reading(1))
    assert changed_parts(built, reading(2))


@pytest.mark.parametrize(
    "making", ["E = json.JSONEncoder(indent=READ)", "def f(): return json.JSONEncoder(indent=READ)\nE = f()"]
)
def test_a_library_s_object_that_is_made_from_a_file_is_refused(tmp_path, making):
    read = "pathlib.Path(json.__file__).read_text()"
    with pytest.raises(tr.ModelError, match=r"cannot see what E takes from a file.*into a variable"):
        load(tmp_path, mapper(making.replace("READ", read), "E.encode(1)"))
    assert load(tmp_path, mapper(f"TEXT = {read}\n" + making.replace("READ", "TEXT"), "E.encode(1)"))


def test_the_attribute_that_is_made_from_a_file_is_named(tmp_path):
    read = "len(pathlib.Path(json.__file__).read_text())"
    with pytest.raises(tr.ModelError, match=r"what encoder in W takes from a file.*make W from that"):
        load(tmp_path, mapper(WRAPPER.replace("11", read), "W.write(1)"))
    assert load(tmp_path, mapper(f"N = {read}" + WRAPPER.replace("11", "N"), "W.write(1)"))


@pytest.mark.parametrize("edited", ["page", "part"])
def test_a_template_counts_by_its_files(tmp_path, edited):
    loader = f"jinja2.FileSystemLoader({str(tmp_path)!r})"
    text = mapper(
        f"import jinja2\nT = jinja2.Environment(loader={loader}).get_template('page')", "T.render()"
    )
    (tmp_path / "page").write_text("{% include 'part' %}")
    (tmp_path / "part").write_text("1")
    built = to_store(load(tmp_path, text))
    assert not changed_parts(built, load(tmp_path, text))
    (tmp_path / edited).write_text("2")
    assert changed_parts(built, load(tmp_path, text))


@pytest.mark.parametrize("read", ["os.environ['INDENT']", "os.getenv('INDENT')", "helpers.setting('INDENT')"])
def test_a_library_s_object_counts_by_the_environment_that_it_is_made_from(tmp_path, monkeypatch, read):
    def loaded(indent, other):
        monkeypatch.setenv("INDENT", indent)
        monkeypatch.setenv("OTHER", other)
        return load(tmp_path, mapper(f"import helpers\nE = json.JSONEncoder(indent={read})", "E.encode(1)"))

    built = to_store(loaded(indent="1", other="1"))
    assert not changed_parts(built, loaded(indent="1", other="2"))
    assert changed_parts(built, loaded(indent="2", other="1"))


@pytest.mark.parametrize(
    ("making", "order_counts"),
    [("f.read().split() + list({'x', 'y'})", True), ("list(set(f.read().split()))", False)],
)
def test_a_file_s_order_counts_unless_a_set_drops_it(tmp_path, making, order_counts):
    def reading(words):
        (tmp_path / "words").write_text(words)
        return load(tmp_path, mapper(f"with open({str(tmp_path / 'words')!r}) as f: W = {making}", "W"))

    built = to_store(reading("a b"))
    assert bool(changed_parts(built, reading("b a"))) == order_counts
    assert changed_parts(built, reading("a c"))


def test_models_typed_at_a_prompt_are_compared_too():
    def typed(rate):
        namespace = {"__name__": "prompt"}
        exec(PRELUDE + computed(f"self.amount * {rate}"), namespace)
        return load_plan([namespace["It"]]).projections["it"]

    assert not changed_parts(to_store(typed(1)), typed(1))
    assert changed_parts(to_store(typed(1)), typed(2))


def test_each_lambda_of_a_line_is_checked_for_its_own_fields(tmp_path):
    derived = "    n: tr.Derived[int] = tr.derived(lambda: tr.count(Sale))"
    text = mapper_from(LAMBDAS.replace("r.amount", "r.n"), "two").replace("    pass", derived)
    assert load(tmp_path, text).mapper.reads == {"note"}
    assert load(tmp_path, text).mapper.derived == set()
    assert load(tmp_path, text, "(two)", "(one)").mapper.derived == {"n"}


def test_data_that_an_older_worker_left_stale_is_ignored(tmp_path):
    text = view("tr.total(Sale.amount)")
    first = load(tmp_path, text)
    second = load(tmp_path, text, "total(Sale.amount)", "count(Sale)")
    assert not lacks_data(to_store(first))
    assert lacks_data(to_store(first)._replace(schema_version=2))
    rebuilt = to_store(first)._replace(text=to_store(second).text)
    assert lacks_data(rebuilt)
    assert list(changed_parts(rebuilt, first)) == ["attribute n"]
    assert changed_parts(rebuilt, second) == {}


def test_a_set_that_was_stored_in_another_order_is_unchanged(tmp_path):
    text = view("tr.count(Sale, where=Sale.colours.eq({'r', 'g, b', '}'}))")
    projection = load(tmp_path, text)
    stored = to_store(projection)
    ours = repr(projection.aggregates[0].where.value)

    def stored_with(*colours):
        theirs = "{" + ", ".join(map(repr, colours)) + "}"
        return stored._replace(text={k: v.replace(ours, theirs) for k, v in stored.text.items()}, data={})

    for order in itertools.permutations(["r", "g, b", "}"]):
        built = stored_with(*order)
        assert not changed_parts(built, projection)
        gained = built._replace(data=data_for(built, projection))
        assert lacks_data(gained) is False
        assert changed_parts(gained, projection) == {}
    assert changed_parts(stored_with("r", "}"), projection)
    assert changed_parts(stored_with("r", "g", "b", "}"), projection)


def keyed(sk, fields, member="tr.count(Sale)", options=""):
    """Returns models with a view of an entity that has this sort key template and these fields."""
    return view(member, fields).replace('sk="S"', f'sk="{sk}"{options}')


TWO = "a: Attr[str] = tr.from_key()\nb: Attr[str] = tr.from_key()"
EMPTY = "tags: Attr[set[str]] = tr.attr(default=set())"
LOUD = "\n@tr.computed\ndef loud(self) -> str: return self.a.upper()"


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (keyed("{a}#{b}", TWO, "tr.maximum(Sale.a)"), "Sale.a"),
        (keyed("{a}#{b}", TWO + LOUD, "tr.maximum(Sale.loud)"), "Sale.a"),
        (mapper("", "row.b", TWO).replace('sk="S"', 'sk="{a}#{b}"'), "Sale.b"),
        (keyed("{a}#{b}", TWO), ""),
        (keyed("{a}#{b}", "a: Attr[str]\nb: Attr[str]", "tr.maximum(Sale.a)"), ""),
        (keyed("A#{a}", "a: Attr[str] = tr.from_key()", "tr.maximum(Sale.a)"), ""),
        (keyed("{a}#{b:04d}", TWO.replace("b: Attr[str]", "b: Attr[int]"), "tr.maximum(Sale.a)"), ""),
        (keyed("S#{id}#{note}", "pass"), "cannot give"),
        (keyed("S#{id}", "pass"), ""),
        (keyed("N#{amount}", "pass"), "cannot give"),
        (keyed("N#{amount}", "pass", options=', tag=("t", "a")'), ""),
        (keyed("N#{amount:04d}", "pass"), ""),
        (view("tr.total(Sale.size)", 'size: Attr[int] = tr.attr("größe")'), "Sale.size, whose attribute"),
        (view("tr.count(Sale)", 'size: Attr[int] = tr.attr("größe")'), ""),
        (keyed("S", "pass", options=', tag=("größe", "a")'), "the tag of Sale"),
        (view("tr.copy(Sale.tags)", EMPTY), "Sale.tags is an empty set"),
        (view("tr.count(Sale, where=Sale.tags.truthy())", EMPTY), ""),
        (
            view("tr.copy(Sale.s)", "@tr.computed\ndef s(self) -> set[str]: return set()"),
            "Sale.s is an empty",
        ),
    ],
)
def test_only_what_the_first_release_misread_is_rebuilt(tmp_path, text, says):
    defect = misread_by_first_release(load(tmp_path, text))
    if says:
        assert says in defect.description
    else:
        assert defect is None


def test_a_delimiter_leaves_nothing_to_misread(tmp_path):
    text = keyed("{a}#{b}", TWO, "tr.maximum(Sale.a)")
    assert not misread_by_first_release(load(tmp_path, text, 'sk="SK"', 'sk="SK", delimiter="#"'))


@pytest.mark.parametrize("example", ["chirp", "forum", "shop", "social"])
def test_no_example_is_rebuilt(example):
    assert not any(map(misread_by_first_release, load_plan(f"model_defs.{example}").projections.values()))


def test_the_type_of_nullable_elements_counts_only_for_what_goes_through_them(tmp_path):
    tags = "tags: Attr[list[str | None]]"
    copied = view("tr.copy(Sale.tags)", tags)
    each = view("tr.count(Sale)", tags).replace("tr.key(Sale.id)", "tr.each(Sale.tags)")
    for text, is_changed in [(copied, False), (each, True)]:
        built = to_store(load(tmp_path, text))
        edited = load(tmp_path, text, "list[str | None]", "list[Decimal | None]")
        assert bool(changed_parts(built, edited)) == is_changed
