"""How the graph sink takes a server's errors. The messages are Neptune's, and the server is a fake."""

import ssl
import subprocess
import traceback

import pytest

from tailrace import backoff
from tailrace.sinks import SetupError, Transient
from tailrace.sinks.graph import connection
from tests.support.bolt import NEPTUNE_CODE, FailingBolt
from tests.support.sinks import Case

CONFLICT = (
    "Operation failed due to conflicting concurrent operations (please retry). "
    "Transactions are currently rolling back."
)
READ_ONLY = "openCypher update attempted on a read-only replica"
EXPIRED = "Signature expired: 20260101T000000Z is now earlier than 20260101T000100Z"
NOT_AUTHORIZED = (
    "User: arn:aws:sts::111122223333:assumed-role/worker/one is not authorized to perform: "
    "neptune-db:WriteDataViaQuery"
)
MEANINGS = [
    (CONFLICT, Transient, "lost a race"),
    ("ConcurrentModificationException", Transient, "lost a race"),
    ("ConstraintViolationException: an edge has lost its vertex", Transient, "lost a race"),
    (READ_ONLY, Transient, "writer's endpoint"),
    ("ReadOnlyViolationException", Transient, "writer's endpoint"),
    (EXPIRED, Transient, "clock"),
    ("Invalid authentication parameters", Transient, "credentials"),
    (f"AccessDeniedException: {EXPIRED}", Transient, "clock"),
    ("Max number of request have breached, ConfiguredQueueCapacity=8192", Transient, "throttling"),
    ("Max connection limit reached. Limit = 1000", Transient, "throttling"),
    ("ThrottlingException", Transient, "throttling"),
    ("Operation terminated (out of memory)", Transient, "out of memory"),
    ("Operation terminated (deadline exceeded)", Transient, "timed out"),
    ("Operation terminated (internal error)", Transient, "See its log"),
    ("Operation terminated (cancelled by user)", Transient, "See its log"),
    ("The request processing has failed.", Transient, "See its log"),
    ("QueryLimitExceededException", Transient, "throttling"),
    ("Database reset is in progress. Please retry the query", Transient, "See its log"),
    (NOT_AUTHORIZED, SetupError, "denied"),
    ("Missing Authentication Token", SetupError, "denied"),
    ("MalformedQueryException", SetupError, "refused"),
    ("Invalid input 'X': expected whitespace (line 1, column 7)", SetupError, "refused"),
    ("Property value must be a simple literal.", SetupError, "refused"),
    ("Cannot delete node, because it still has relationships.", SetupError, "refused"),
    ("The request could not be completed.", SetupError, "every time"),
    ("QueryTooLargeException", SetupError, "every time"),
    ("QueryLimitException", SetupError, "every time"),
    ("Unknown function 'f' (line 1, column 8)", SetupError, "every time"),
]
# An item's text, which a message may quote.
QUOTED = "\n".join(["ann@example.org", *(f"Unexpected server exception '{one[0]}'" for one in MEANINGS)])


class FakeGraph(Case):
    name = "graph"

    async def start(self):
        self.options = {"vertex": "Post", "id": "title"}
        self.server = await self.cleanup.enter_async_context(FailingBolt().serving())

    def settings(self):
        return {"url": self.server.url}


@pytest.fixture
async def case(start_case, monkeypatch):
    monkeypatch.setattr(backoff, "FIRST_DELAY", 0)
    return await start_case(FakeGraph)


def from_neptune(message):
    return NEPTUNE_CODE, f"Unexpected server exception '{message}'"


@pytest.mark.parametrize(("message", "kind", "words"), MEANINGS, ids=[one[0][:40] for one in MEANINGS])
async def test_an_error_is_judged_by_how_its_message_starts_and_is_not_quoted(case, message, kind, words):
    sink = await case.open()
    for failure in [from_neptune(message), from_neptune(f"{message} for {QUOTED}"), (NEPTUNE_CODE, message)]:
        case.server.failures = [failure] * 8
        with pytest.raises(kind, match=words) as raised:
            await sink.check()
        assert "example.org" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("code", "kind", "words"),
    [
        ("Neo.ClientError.Schema.ConstraintValidationFailed", SetupError, "refused"),
        ("Neo.ClientError.Cluster.NotALeader", Transient, "read-only"),
        ("Neo.ClientError.Security.Forbidden", SetupError, "denied"),
    ],
)
async def test_a_code_that_says_something_outranks_the_message(case, code, kind, words):
    case.server.failures = [(code, CONFLICT)] * 8
    with pytest.raises(kind, match=words):
        await (await case.open()).check()


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("Neo.ClientError.Statement.TypeError", SetupError),
        ("Neo.TransientError.General.DatabaseUnavailable", Transient),
        ("Neo.DatabaseError.General.UnknownError", Transient),
    ],
)
async def test_an_unknown_code_needs_a_person_if_it_blames_the_client(case, code, kind):
    case.server.failures = [(code, "ann@example.org")] * 8
    with pytest.raises(kind, match=code):
        await (await case.open()).check()


async def test_a_server_with_no_version_of_bolt_in_common_needs_a_person(case):
    case.server.version = (0, 0)
    with pytest.raises(SetupError, match="Bolt"):
        await (await case.open()).check()


async def test_a_certificate_that_is_not_trusted_needs_a_person(case, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -nodes -newkey ed25519 -subj /CN=test"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    server = await case.cleanup.enter_async_context(FailingBolt().serving(tls))
    with pytest.raises(SetupError, match="certificate"):
        await (await case.open(url=server.url.replace("bolt:", "bolt+s:"))).check()
    await (await case.open(url=server.url.replace("bolt:", "bolt+ssc:"))).check()


@pytest.mark.parametrize(("message", "logins"), [(CONFLICT, 1), ("Something new", 1), (READ_ONLY, 2)])
async def test_a_conflict_is_tried_again_and_so_is_a_failover_on_a_new_connection(case, message, logins):
    case.server.failures = [from_neptune(message)]
    await (await case.open()).check()
    assert not case.server.failures
    assert len(case.server.logins) == logins


async def test_an_expired_signature_is_replaced(case, monkeypatch):
    def sign(settings):
        signed.append(signature(settings))
        return signed[-1]

    signed = []
    signature = connection.signature
    monkeypatch.setattr(connection, "signature", sign)
    case.server.fails_at_login = True
    case.server.failures = [from_neptune(EXPIRED)]
    await (await case.open(auth="iam", region="eu-west-1")).check()
    assert len(signed) == 2
    assert signed[1].auth.credentials.encode() in case.server.logins[-1]


async def test_a_denial_at_login_needs_a_person(case):
    case.server.fails_at_login = True
    case.server.failures = [from_neptune(NOT_AUTHORIZED)]
    with pytest.raises(SetupError, match="denied"):
        await (await case.open()).check()


@pytest.mark.parametrize("clause", [b"SET", b"DELETE"])
async def test_a_check_finds_a_role_that_may_not_write_or_delete(case, clause):
    case.server.fails_on = clause
    case.server.failures = [from_neptune(NOT_AUTHORIZED)]
    with pytest.raises(SetupError, match="denied"):
        await (await case.open()).check()
