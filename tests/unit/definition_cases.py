"""Models files, each with an edit that does or does not change what the projection `it` means."""

PRELUDE = """
import collections, dataclasses, datetime, enum, functools, json, logging, math, operator, os
import pathlib, re, string, threading, typing
from decimal import Decimal
import tailrace as tr
from tailrace import Attr
table = tr.Table("sales", pk="PK", sk="SK")
class Base(tr.Entity):
    id: Attr[str]
    amount: Attr[int]
    note: Attr[str]
    colours: Attr[set[str]]
"""
HELPERS = """
RATE = 1
OTHER = 5
ENCODER = __import__("json").JSONEncoder(indent=7)
def scale(n): return n * RATE
"""


def sale(body="pass"):
    return 'class Sale(Base, table=table, pk="S#{id}", sk="S"):\n    ' + body.replace("\n", "\n    ") + "\n"


def mapper(before, value, entity="pass"):
    return sale(entity) + before + f'\n@tr.projector(Sale, sink="s")\ndef it(row): return {{"v": {value}}}\n'


def given(before, function):
    return sale() + before + f'\nit = tr.projector(Sale, sink="s", name="it")({function})\n'


def view(member, entity="pass", before=""):
    members = f"    k = tr.key(Sale.id)\n    n = {member}\n"
    return f'{before}\n{sale(entity)}class It(tr.View, pk="V#{{k}}", sk="V"):\n{members}'


def computed(value, before="", entity=""):
    return view("tr.total(Sale.net)", f"{entity}\n@tr.computed\ndef net(self) -> int: return {value}", before)


CALLABLE = """
class Scale:
    def __init__(self, by): self.by, self.lock = by, threading.Lock()
    def __call__(self, row): return {"v": self.of(row)}
    def of(self, row): return row.amount * self.by
"""
DECORATED = """
def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs): return function(*args, **kwargs) * 2
    return wrapper
@doubled
def price(row): return row.amount + 7
"""
RECORD = "@dataclasses.dataclass(frozen=True)\nclass Entry:\n    n: int\n    unit: str = 'kg'"
ENUM = "class Unit(enum.StrEnum):\n    KG = 'kg'\n    LB = 'lb'"
CACHE = "SEEN = {}\ndef slow(n):\n    if n not in SEEN: SEEN[n] = n + 1\n    return SEEN[n]\n"
REGISTRY = "R = {}\ndef register(k, v): R[k] = v\nregister('x', 11)\n"
CONFIGURED = """
RATE = None
def configure(value):
    global RATE
    RATE = value
def rate():
    global RATE
    if RATE is None: RATE = 1
    return RATE
configure(11)
"""
PARSER = "import configparser\nP = configparser.ConfigParser()\n"
ENCODER = "E = json.JSONEncoder()\n"
LAMBDAS = "one, two = (lambda r: {'v': r.amount}), (lambda r: {'v': r.note})"
PARTIAL = given(
    "def f(by, row, plus): return {'v': row.amount * by + plus}", "functools.partial(f, 2, plus=3)"
)
SETTINGS = "class Settings:\n    RATE = 1\n    OTHER = 5"
UNREAD = ("    note:", "    year: Attr[int]\n    note:")

# The models, the text to replace in them and in their sibling `helpers`, and what replaces it.
CHANGES = {
    "a constant": (computed("self.amount * RATE", "RATE = 1"), "RATE = 1", "RATE = 2"),
    "a helper's helper": (
        computed("f(1)", "def f(n): return g(n)\ndef g(n): return n + f(0)"),
        "n + f",
        "n - f",
    ),
    "a sibling's constant": (computed("helpers.scale(1)", "import helpers"), "RATE = 1", "RATE = 2"),
    "a late import": (
        mapper("def f():\n    from helpers import scale\n    return scale(1)", "f()"),
        "E = 1",
        "E = 2",
    ),
    "a late module": (
        mapper("def f():\n    import helpers\n    return helpers.RATE", "f()"),
        "E = 1",
        "E = 2",
    ),
    "a sibling as a whole": (
        mapper("import helpers", "getattr(helpers, row.note)"),
        "OTHER = 5",
        "OTHER = 6",
    ),
    "a closure": (
        given("def make(by): return lambda r: {'v': r.amount * by}", "make(2)"),
        "make(2)",
        "make(3)",
    ),
    "a default": (mapper("BY = 2\ndef f(n, by=BY): return n * by", "f(1)"), "BY = 2", "BY = 3"),
    "a keyword default": (mapper("def f(n, *, by=2): return n * by", "f(1)"), "by=2", "by=3"),
    "a partial's argument": (PARTIAL, "f, 2", "f, 4"),
    "a partial's keyword": (PARTIAL, "plus=3", "plus=4"),
    "a partial's function": (PARTIAL, "by + plus", "by - plus"),
    "an object's state": (given(CALLABLE, "Scale(2)"), "Scale(2)", "Scale(3)"),
    "an object's method": (given(CALLABLE, "Scale(2)"), "* self.by", "+ self.by"),
    "a bound method": (given(CALLABLE, "Scale(2).of"), "Scale(2)", "Scale(3)"),
    "the second lambda of a line": (given(LAMBDAS, "two"), "r.note", "r.id"),
    "what the second lambda reads": (
        given(LAMBDAS, "two"),
        "note: Attr[str]",
        "note: Attr[str] = tr.attr('n')",
    ),
    "a nested lambda": (given("f = lambda by: lambda r: {'v': by + 1}", "f(1)"), "by + 1", "by + 2"),
    "a decorator": (mapper(DECORATED, "price(row)"), "* 2", "* 3"),
    "a decorated function": (mapper(DECORATED, "price(row)"), "+ 7", "+ 8"),
    "a cached function": (mapper("@functools.cache\ndef f(n): return n + 1", "f(1)"), "n + 1", "n + 2"),
    "a dispatched function": (
        mapper(
            "@functools.singledispatch\ndef f(n): return 0\n@f.register(int)\ndef _(n): return 11", "f(1)"
        ),
        "11",
        "12",
    ),
    "the entity's method": (computed("self.tax()", entity="def tax(self): return 11"), "11", "12"),
    "the entity's property": (mapper("", "row.tax", "@property\ndef tax(self): return 11"), "11", "12"),
    "a class variable": (computed("self.RATE", entity="RATE: typing.ClassVar[int] = 11"), "11", "12"),
    "a private variable": (computed("self.__rate", entity="__rate = 11"), "11", "12"),
    "a field that a helper reads": (
        mapper("def f(sale): return sale.note", "f(row)"),
        "note: Attr[str]",
        "note: Attr[str] = tr.attr('n')",
    ),
    "a field read by its name": (mapper("", "getattr(row, 'note')"), "note: Attr[str]", "note: Attr[bytes]"),
    "a field of an alias": (
        mapper("", "[r.note for r in [row]]"),
        "note: Attr[str]",
        "note: Attr[str] = 'x'",
    ),
    "the type of a field": (mapper("", "row.amount / 2"), "amount: Attr[int]", "amount: Attr[Decimal]"),
    "a class's constant": (mapper(SETTINGS, "Settings.RATE"), "RATE = 1", "RATE = 2"),
    "a record's default": (mapper(RECORD, "Entry(1)"), "'kg'", "'g'"),
    "a named tuple": (mapper("class P(typing.NamedTuple):\n    x: int = 11", "P().x"), "11", "12"),
    "an enum's value": (mapper(ENUM, "Unit.KG"), "'kg'", "'g'"),
    "an enum's members": (mapper(ENUM, "Unit(row.note)"), "'lb'", "'oz'"),
    "a table of rates": (mapper("R = {'a': [Decimal('1.5')]}", "R[row.note]"), "1.5", "1.6"),
    "the order of rules": (mapper("R = {'a': 1, 'b': 1}", "next(iter(R))"), "'a': 1, 'b'", "'b': 1, 'a'"),
    "a table that is also a cache": (mapper("R = {'a': 11}", "R.setdefault(row.note, 0)"), "11", "12"),
    "a cache that is filled at import": (mapper(CACHE + "pass", "slow(1)"), "\npass", "\nslow(5)"),
    "a registry with a fallback": (mapper(REGISTRY, "R.setdefault('x', 1)"), "11", "12"),
    "a registry named like a local": (
        mapper(REGISTRY + "def f():\n    R = {}\n    R['q'] = 1", "f() or R['x']"),
        "11",
        "12",
    ),
    "a configured global": (mapper(CONFIGURED, "rate()"), "11", "12"),
    "a thread's variable": (mapper("L = threading.local()\nL.x = 11", "L.x"), "11", "12"),
    "a parser that a helper fills": (
        mapper(PARSER + "def fill(): P.read_dict({'a': {'x': 11}})\nfill()", "P.get('a', 'x')"),
        "11",
        "12",
    ),
    "an object that a helper fills": (
        mapper(ENCODER + "def g(n): E.indent = n\ndef f(): g(11)\nf()", "E.encode(1)"),
        "11",
        "12",
    ),
    "an object that is handed to a helper": (
        mapper(ENCODER + "def f(e): e.indent = 11\nf(E)", "E.encode(1)"),
        "11",
        "12",
    ),
    "a sibling's object that is changed here": (
        mapper("from helpers import ENCODER\nENCODER.sort_keys = True", "ENCODER.encode(1)"),
        "indent=7",
        "indent=8",
    ),
    "a registry": (mapper("R = {}\nR['a'] = lambda: 11", "R[row.note]()"), "11", "12"),
    "a set": (mapper("S = {'a', 'b', 'c', ('d', 1), ('e', 2)}", "row.note in S"), "'c'", "'z'"),
    "a regex": (mapper("R = re.compile('a+')", "R.sub('', row.note)"), "a+", "b+"),
    "a regex's method": (mapper("find = re.compile('a+').findall", "find(row.note)"), "a+", "b+"),
    "a date": (mapper("D = datetime.date(2020, 1, 1)", "D.year"), "2020", "2021"),
    "a library's function": (mapper("f = math.floor", "f(1)"), "floor", "ceil"),
    "a library's object": (mapper("N = 11\nE = json.JSONEncoder(indent=N)", "E.encode(1)"), "11", "12"),
    "a sibling's object": (
        mapper("from helpers import ENCODER", "ENCODER.encode(1)"),
        "indent=7",
        "indent=8",
    ),
    "a library's class": (
        mapper("import msgspec\nclass S(msgspec.Struct):\n    x: int = 11", "S().x"),
        "11",
        "12",
    ),
    "a predicate's set": (view("tr.count(Sale, where=Sale.colours.eq({'r', 'g', 'b'}))"), "'g'", "'y'"),
    "the delimiter": (view("tr.count(Sale)"), 'sk="SK"', 'sk="SK", delimiter="#"'),
    "a further tag": (
        view("tr.count(Sale)").replace('sk="S"', 'sk="S", tag=("t", "a")'),
        '"a"',
        '("a", "b")',
    ),
}

NO_CHANGES = {
    "comments and lines": (computed("self.amount"), "class Base", "# A remark.\n\n\nclass Base"),
    "a docstring": (mapper("def f():\n    return 1", "f()"), "f():\n", "f():\n    'One.'\n"),
    "the entity's name": (
        computed("self.amount * self.__rate", entity="__rate = 2"),
        "Sale",
        "Deal",
    ),
    "a record's name": (mapper(RECORD, "Entry(1)"), "Entry", "Line"),
    "an enum's name": (mapper(ENUM, "Unit.KG"), "Unit", "Measure"),
    "an object's class name": (given(CALLABLE, "Scale(2)"), "Scale", "Times"),
    "a helper's name": (mapper("def twice(n): return n * 2", "twice(1)"), "twice", "double"),
    "a variable's name": (mapper("", "[part for part in row.note]"), "part", "letter"),
    "the row's name": (mapper("", "row.note"), "row", "sale"),
    "a computed field's name": (computed("self.amount"), "net", "takings"),
    "a field's name": (computed("self.fee", entity="fee: Attr[int] = tr.attr('f')"), "fee", "charge"),
    "a key field's name": (
        view("tr.count(Sale)")
        .replace("(Sale.id)", "(Sale.id, stored_as='i')")
        .replace("{k}", "{shop}")
        .replace(" k =", " shop ="),
        "shop",
        "store",
    ),
    "an unread field": (mapper("D = datetime.date(2020, 1, 1)", "row.amount + D.year"), *UNREAD),
    "a field that no helper reads": (mapper(DECORATED, "price(row)"), *UNREAD),
    "a field that no object reads": (given(CALLABLE, "Scale(2)"), *UNREAD),
    "a field that no partial reads": (PARTIAL, *UNREAD),
    "an unused method": (computed("self.amount", entity="def tax(self): return 11"), "11", "12"),
    "an unread constant": (computed("helpers.scale(1)", "import helpers"), "OTHER = 5", "OTHER = 6"),
    "a class's unread constant": (mapper(SETTINGS, "Settings.RATE"), "OTHER = 5", "OTHER = 6"),
    "an enum's other member": (mapper(ENUM, "Unit.KG"), "'lb'", "'oz'"),
    "the first lambda of the line": (given(LAMBDAS, "two"), "r.amount", "r.id"),
    "how an empty cache is spelled": (mapper(CACHE, "slow(1)"), "SEEN = {}", "SEEN = dict()"),
    "a logger": (mapper("log = logging.getLogger(__name__)", "log.debug('x')"), "__name__", "'app'"),
    "a file beside the models": (mapper("P = pathlib.Path(__file__).parent / 'a'", "P.name"), "P", "P"),
    "the environment": (mapper("from os import environ", "environ.get('A'), 'w': os.environ"), "A", "A"),
    "the order of a lookup table": (
        mapper("R = {'a': 1, 'b': 1}", "R[row.note]"),
        "'a': 1, 'b'",
        "'b': 1, 'a'",
    ),
    "a table made from a set": (
        mapper("R = dict.fromkeys({'a', 'b', 'c'})", "R.get(row.note)"),
        "'a', 'b'",
        "'b', 'a'",
    ),
    "a formatted string": (mapper("", "f'{row.amount:>{row.amount}}{row.note!r}'"), "f'", "F'"),
    "a number's spelling": (
        view("tr.count(Sale, where=Sale.d.eq(11))", "d: Attr[Decimal]"),
        "11",
        "Decimal('11.0')",
    ),
    "a consumer's body": (sale() + "@tr.consumer(Sale)\nasync def it(change): print(11)", "11", "eval('12')"),
}
