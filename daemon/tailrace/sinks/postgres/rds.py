"""Tokens for RDS's IAM database authentication."""

from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest

from tailrace.dynamo.region import region_of
from tailrace.errors import SetupError
from tailrace.sinks.aws_login import AwsLogin
from tailrace.sinks.postgres.settings import Settings

_TOKEN_SECONDS = 900


async def token(settings: Settings, login: AwsLogin) -> str:
    """Returns the password for one new connection, which is a presigned URL without its scheme."""
    region = settings.aws_region() or region_of(login.session)
    if not region:
        raise SetupError("AUTH=iam needs the sink's REGION setting, or AWS_DEFAULT_REGION.")
    parameters = settings.parameters()
    url = f"https://{parameters['host']}:{parameters.get('port') or 5432}/"
    request = AWSRequest("GET", url, params={"Action": "connect", "DBUser": parameters["user"]})
    SigV4QueryAuth(await login.keys(), "rds-db", region, expires=_TOKEN_SECONDS).add_auth(request)
    return str(request.url).removeprefix("https://")
