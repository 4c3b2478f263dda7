"""Endpoints, proxies and certificates are botocore's. Those of AWS are only worked out, and never called."""

import asyncio
import ssl
import subprocess
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pytest
from aiobotocore.config import AioConfig
from aiobotocore.session import get_session
from botocore.config import Config

from tailrace.dynamo.aws import connect
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.errors import Declined
from tailrace.errors import Transient, UsageError

ACCOUNT = "111122223333"
CLOSED = "127.0.0.1:1"


@pytest.fixture
def setenv(monkeypatch):
    def setenv(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return setenv


def session_with(config):
    session = get_session()
    session.set_default_client_config(config)
    return session


async def list_tables(session=None):
    async with connect(session) as transport:
        return await Dynamo(transport, patience=-1).call("ListTables", {})


@pytest.mark.parametrize(
    ("variables", "tables", "streams"),
    [
        ({}, "dynamodb.us-east-1.amazonaws.com", "streams.dynamodb.us-east-1.amazonaws.com"),
        (
            {"AWS_USE_DUALSTACK_ENDPOINT": "true"},
            "dynamodb.us-east-1.api.aws",
            "streams-dynamodb.us-east-1.api.aws",
        ),
        (
            {"AWS_USE_FIPS_ENDPOINT": "true"},
            "dynamodb-fips.us-east-1.amazonaws.com",
            "streams.dynamodb-fips.us-east-1.amazonaws.com",
        ),
        (
            {"AWS_ACCOUNT_ID": ACCOUNT, "AWS_ACCOUNT_ID_ENDPOINT_MODE": "disabled"},
            "dynamodb.us-east-1.amazonaws.com",
            "streams.dynamodb.us-east-1.amazonaws.com",
        ),
        (
            {"AWS_DEFAULT_REGION": "cn-north-1"},
            "dynamodb.cn-north-1.amazonaws.com.cn",
            "streams.dynamodb.cn-north-1.amazonaws.com.cn",
        ),
        (
            {"AWS_ENDPOINT_URL": "http://all.test", "AWS_ENDPOINT_URL_DYNAMODB_STREAMS": "http://one.test"},
            "all.test",
            "one.test",
        ),
    ],
)
async def test_the_endpoint_rules_give_each_host(variables, tables, streams, setenv, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    setenv(**variables)
    async with connect() as transport:
        assert (transport.tables.url.host, transport.streams.url.host) == (tables, streams)


async def test_credentials_that_know_their_account_get_its_endpoint(setenv, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    setenv(AWS_ACCOUNT_ID=ACCOUNT)
    async with connect() as transport:
        assert transport.tables.url.host == f"{ACCOUNT}.ddb.us-east-1.amazonaws.com"


async def test_the_rules_give_the_region_to_sign_for(setenv, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    setenv(AWS_DEFAULT_REGION="local")
    async with connect() as transport:
        for endpoint in (transport.tables, transport.streams):
            assert (endpoint.signing_name, endpoint.signing_region) == ("dynamodb", "us-east-1")


async def test_an_endpoint_keeps_its_path(service, setenv):
    setenv(AWS_ENDPOINT_URL=f"http://127.0.0.1:{service.port}/gateway")
    await list_tables()
    assert [request.path for request in service.requests] == ["/gateway"]


@pytest.mark.parametrize("form", ["{}", "//{}", "http://{}", "me:hunter2@{}"])
async def test_a_proxy_is_used_in_each_form(form, service, setenv):
    setenv(AWS_ENDPOINT_URL=f"http://{CLOSED}", HTTP_PROXY=form.format(f"127.0.0.1:{service.port}"))
    await list_tables()
    (request,) = service.requests
    assert request.headers["Host"] == CLOSED
    assert ("Proxy-Authorization" in request.headers) == ("@" in form)


async def test_a_proxy_that_is_down_is_named_unless_no_proxy_passes_it_over(service, setenv):
    setenv(HTTP_PROXY=f"me:hunter2@{CLOSED}")
    with pytest.raises(Declined, match=f"through the proxy {CLOSED}") as failed:
        await list_tables()
    assert "hunter2" not in str(failed.value)
    setenv(NO_PROXY="example.test,127.0.0.1")
    assert await list_tables() == {"TableNames": []}


@pytest.mark.parametrize("config", [AioConfig, Config])
async def test_a_sessions_own_proxy_is_used(config, service, setenv):
    setenv(AWS_ENDPOINT_URL=f"http://{CLOSED}")
    own = config(proxies={"http": f"127.0.0.1:{service.port}"})
    session = session_with(own)
    assert await list_tables(session) == {"TableNames": []}
    assert session.get_default_client_config() is own


class Identity(NamedTuple):
    """The files of a self-signed certificate for 127.0.0.1."""

    certificate: str
    key: str

    def serving(self, only=None):
        """Returns a server's TLS settings. With `only`, its clients must show that identity."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self)
        if only:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(only.certificate)
        return context


@pytest.fixture
def identity(tmp_path):
    def identity(name):
        made = Identity(str(tmp_path / f"{name}.pem"), str(tmp_path / f"{name}.key"))
        command = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN={name}"
        options = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", made.certificate, "-keyout", made.key]
        subprocess.run([*command.split(), *options], check=True, capture_output=True)
        return made

    return identity


@pytest.mark.parametrize("one_file", [False, True])
async def test_a_sessions_client_certificate_is_shown(one_file, identity, service, setenv, tmp_path):
    server, client = identity("server"), identity("client")
    port = await service.listen(ssl=server.serving(only=client))
    setenv(AWS_ENDPOINT_URL=f"https://127.0.0.1:{port}", AWS_CA_BUNDLE=server.certificate)
    with pytest.raises(Transient):
        await list_tables()
    both = tmp_path / "both.pem"
    both.write_text("".join(Path(file).read_text() for file in client))
    async with connect(session_with(AioConfig(client_cert=str(both) if one_file else client))) as transport:
        for operation in ("ListTables", "ListStreams"):
            assert (await transport.send(operation, b"{}")).status == 200


@asynccontextmanager
async def tunnel(context, to):
    """Yields the URL of a proxy that speaks TLS, and that connects everyone to one port on loopback."""

    async def pump(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.transport.abort()

    async def relay(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", to)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

    def accept(reader, writer):
        group.create_task(relay(reader, writer))

    async with (
        asyncio.TaskGroup() as group,
        await asyncio.start_server(accept, "127.0.0.1", ssl=context) as server,
    ):
        yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def test_a_proxy_has_its_own_authority_and_client_certificate(identity, service, setenv):
    server, client, proxy, proxy_client = map(identity, ["server", "client", "proxy", "proxy-client"])
    port = await service.listen(ssl=server.serving(only=client))
    setenv(AWS_ENDPOINT_URL=f"https://127.0.0.1:{port}", AWS_CA_BUNDLE=server.certificate)
    authority = {"proxy_ca_bundle": proxy.certificate}

    def session(**proxies_config):
        return session_with(AioConfig(client_cert=client, proxies_config=proxies_config))

    async with tunnel(proxy.serving(only=proxy_client), to=port) as url:
        setenv(HTTPS_PROXY=url)
        with pytest.raises(Declined, match="TLS failed"):
            await list_tables(session(proxy_client_cert=proxy_client))
        with pytest.raises(Transient):
            await list_tables(session(**authority))
        assert await list_tables(session(**authority, proxy_client_cert=proxy_client)) == {"TableNames": []}


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"client_cert": "absent.pem"}, "absent.pem.*client_cert"),
        ({"client_cert": (__file__, __file__)}, "client_cert"),
        ({"proxies_config": {"proxy_ca_bundle": "absent.pem"}}, "proxies_config"),
        ({"proxies_config": {"proxy_client_cert": "absent.pem"}}, "proxies_config"),
    ],
)
async def test_a_sessions_certificate_that_cannot_be_read_is_named(config, named, setenv):
    setenv(AWS_ENDPOINT_URL=f"https://{CLOSED}", HTTPS_PROXY=f"https://me:hunter2@{CLOSED}")
    with pytest.raises(UsageError, match=named) as refused:
        await list_tables(session_with(AioConfig(**config)))
    assert "hunter2" not in str(refused.value)


async def test_plain_http_reads_no_bundle(service, setenv):
    setenv(AWS_CA_BUNDLE="absent.pem")
    assert await list_tables() == {"TableNames": []}


@pytest.mark.parametrize("variable", ["AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"])
async def test_an_empty_bundle_does_not_turn_verification_off(variable, identity, service, setenv):
    port = await service.listen(ssl=identity("server").serving())
    setenv(AWS_ENDPOINT_URL=f"https://127.0.0.1:{port}", **{variable: ""})
    with pytest.raises(UsageError, match="CA_BUNDLE"):
        await list_tables()


@pytest.mark.parametrize("variable", ["AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"])
async def test_a_private_authority_is_trusted_only_once_it_is_named(variable, identity, service, setenv):
    server = identity("server")
    port = await service.listen(ssl=server.serving())
    setenv(AWS_ENDPOINT_URL=f"https://127.0.0.1:{port}")
    with pytest.raises(Declined, match=r"TLS failed.*AWS_CA_BUNDLE"):
        await list_tables()
    setenv(**{variable: server.certificate})
    assert await list_tables() == {"TableNames": []}
    setenv(AWS_ENDPOINT_URL=f"https://localhost:{port}")
    with pytest.raises(Declined, match="TLS failed"):
        await list_tables()


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_DYNAMODB_STREAMS"])
@pytest.mark.parametrize(
    "url",
    [
        f"http://me:hunter2@{CLOSED}",
        f"https://hunter2@{CLOSED}",
        f"me:hunter2@{CLOSED}",
        f"http://me:hunter2/x@{CLOSED}",
        f"http://me:hunter2#x@{CLOSED}",
        f"http://me:[hunter2]@{CLOSED}",
        f"http://me:hunter2 x@{CLOSED}",
        f"http://me:hunter2\u2100@{CLOSED}",
        f"http://{CLOSED}/?token=hunter2",
        "http://127.0.0.1:hunter2",
        f"ftp://{CLOSED}/hunter2",
    ],
)
async def test_an_endpoint_that_cannot_be_used_is_refused_and_not_quoted(variable, url, setenv):
    setenv(**{variable: url})
    with pytest.raises(UsageError, match="AWS_ENDPOINT_URL") as refused:
        await list_tables()
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ({"AWS_ACCOUNT_ID_ENDPOINT_MODE": "always"}, "always"),
        ({"HTTP_PROXY": f"socks5://me:hunter2@{CLOSED}"}, "HTTP_PROXY"),
        ({"HTTP_PROXY": "127.0.0.1:hunter2"}, "HTTP_PROXY"),
        ({"AWS_ENDPOINT_URL": f"https://{CLOSED}", "REQUESTS_CA_BUNDLE": "absent.pem"}, "absent.pem"),
        ({"AWS_DEFAULT_REGION": "eu west"}, "eu west"),
        ({"AWS_PROFILE": "absent"}, "absent"),
        ({"AWS_MAX_ATTEMPTS": "many"}, "many"),
    ],
)
async def test_a_configuration_that_cannot_be_used_is_named(variables, named, setenv):
    setenv(**variables)
    with pytest.raises(UsageError, match=named) as refused:
        await list_tables()
    assert "hunter2" not in str(refused.value)


async def test_streams_out_of_reach_gets_a_hint_of_its_own(service, setenv):
    setenv(AWS_ENDPOINT_URL_DYNAMODB_STREAMS=f"http://{CLOSED}")
    async with connect() as transport:
        assert (await transport.send("ListTables", b"{}")).status == 200
        with pytest.raises(Declined, match=r"gateway endpoint.*AWS_ENDPOINT_URL_DYNAMODB_STREAMS"):
            await transport.send("ListStreams", b"{}")
