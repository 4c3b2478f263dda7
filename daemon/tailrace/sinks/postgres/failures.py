"""What psycopg's errors mean. Their text can quote a row or the URL, so little of it is passed on."""

import re

import psycopg

from tailrace.errors import SetupError, TailraceError, Transient

READ_ONLY = "PostgreSQL takes no writes: it is a standby, or is set to be read-only."

# By SQLSTATE, or by its class, which is the first two characters.
_PASSING = {
    "08": "The connection to PostgreSQL failed.",
    "25006": READ_ONLY,
    "25P03": "PostgreSQL ended a transaction that this worker had left waiting.",
    "25P04": "PostgreSQL ended a transaction at its transaction_timeout.",
    "40": "PostgreSQL rolled back a transaction that conflicted with another.",
    "53": "PostgreSQL is short of memory or connections.",
    "53100": "PostgreSQL's disk is full.",
    "55006": "Another session of PostgreSQL is using the table.",
    "55P03": "Another session of PostgreSQL holds a lock. A rebuild waits for readers' open transactions.",
    "57": "PostgreSQL is shutting down or starting, or has ended the session.",
    "57014": "PostgreSQL cancelled a statement: it ran or waited for a lock past the sink's TIMEOUT_SECONDS.",
    "58": "PostgreSQL cannot use its storage.",
}
# What no row's values can cause. A trigger may make up a code, so the rest cannot be listed.
_ABOUT_THE_SETUP = ("0L", "0P", "25", "26", "28", "2B", "3D", "42501", "55", "F0", "XX")
# A built-in trigger, such as tsvector_update_trigger, gives no context when its column is gone or retyped.
_ABOUT_A_COLUMN = ("42703", "42804")
# Mistakes in SQL. A value causes them too, if an index or a constraint parses it, as to_tsquery does.
_ABOUT_SQL = ("0A", "3F", "42")

# libpq gives no SQLSTATE for a failure to connect. By a pattern of its text, of which the first match counts:
_LOGIN_FAILURES: tuple[tuple[str, type[TailraceError], str], ...] = (
    (
        r"authentication failed|no password supplied|role \".*\" does not exist|no such user|"
        r"not permitted to log in|password that was provided|is configured with IAM",
        SetupError,
        "PostgreSQL refused the login. Check the user and the password in the sink's URL, and that the role "
        "has LOGIN. With AUTH=iam, grant it rds_iam, and allow rds-db:connect.",
    ),
    (
        r"database \".*\" does not exist|no such database",
        SetupError,
        "The database in the sink's URL does not exist. Create it, or correct the URL.",
    ),
    (
        r"permission denied for database",
        SetupError,
        "The sink's user may not use the database. Run GRANT CONNECT ON DATABASE for it.",
    ),
    (
        r"pg_hba\.conf",
        SetupError,
        "PostgreSQL's pg_hba.conf does not let the sink's user in from here. Add an entry, or set sslmode.",
    ),
    (
        r"certificate|does not support SSL|SSL required|channel binding",
        SetupError,
        "TLS to PostgreSQL could not be set up. Check sslmode, sslrootcert and the host in the sink's URL.",
    ),
    (
        r"invalid \S+ value|invalid port|bad value|could not match|could not parse|definition of service|"
        r"service file|startup parameter|configuration parameter|invalid value for|invalid command-line|"
        r"authentication method requirement",
        SetupError,
        "A parameter in the sink's URL is not valid, or the server does not take it. Correct the URL.",
    ),
    (r"read-only|hot standby", Transient, READ_ONLY),
    (r"too many|connection slots|no more connections", Transient, "PostgreSQL has no connection to spare."),
    (r"resolve host", Transient, "The host in the sink's URL cannot be found in DNS."),
    (r"the database system is", Transient, "PostgreSQL is starting or shutting down."),
    (r"failed: [^\n]*:  ", Transient, "PostgreSQL refused the connection. Its log says why."),
)


class Refused(SetupError):
    """PostgreSQL's refusal of a statement, which a retry would meet again."""

    def __init__(self, error: psycopg.Error) -> None:
        self.reason = _reason(error)
        self.may_be_a_rows_fault = _may_be_a_rows_fault(error)
        if error.diag.source_function == "check_enable_rls":
            advice = "Run ALTER TABLE with NO FORCE ROW LEVEL SECURITY, or give the sink's user BYPASSRLS."
        elif isinstance(error, psycopg.errors.InsufficientPrivilege):
            advice = (
                "Grant the sink's user USAGE and CREATE on the schema, and ALL on tailrace's tables there, "
                "which it must own."
            )
        elif error.diag.context or (error.sqlstate in _ABOUT_A_COLUMN and not error.diag.statement_position):
            advice = "Correct or drop the trigger or function that failed. Start any rebuild anew after that."
        else:
            advice = "Undo what was changed by hand, or run `tailrace rebuild` for this projection."
        super().__init__(f"PostgreSQL refused a statement: {self.reason}. {advice}")


def statement_failure(error: psycopg.Error) -> TailraceError:
    """Returns what an error on an open connection means."""
    sqlstate = error.sqlstate or "08"  # without one, the server gave no answer
    passing = _PASSING.get(sqlstate) or _PASSING.get(sqlstate[:2])
    return Transient(passing) if passing else Refused(error)


def connection_failure(error: psycopg.Error) -> TailraceError:
    """Returns what a failure to connect means."""
    for pattern, kind, message in _LOGIN_FAILURES:
        if re.search(pattern, str(error)):
            return kind(message)
    return Transient("PostgreSQL cannot be reached at the host and port in the sink's URL.")


def _may_be_a_rows_fault(error: psycopg.Error) -> bool:
    diagnosis, sqlstate = error.diag, error.sqlstate or ""
    if diagnosis.source_function == "exec_stmt_raise":
        return True
    if sqlstate.startswith(_ABOUT_THE_SETUP + _ABOUT_A_COLUMN):
        return False
    is_in_code = diagnosis.statement_position or diagnosis.context  # in our statement, or in a function
    return not (sqlstate.startswith(_ABOUT_SQL) and is_in_code)


def _reason(error: psycopg.Error) -> str:
    """Returns why the server refused, in words that cannot hold a row's values."""
    diagnosis = error.diag
    code = f"{type(error).__name__}, SQLSTATE {error.sqlstate}"
    if diagnosis.source_function == "exec_stmt_raise":  # it may put a value in any field of its error
        return f"a trigger or function raised an error ({code}), whose text is in the server's log"
    if isinstance(error, psycopg.errors.DependentObjectsStillExist):
        return "; ".join((diagnosis.message_detail or code).splitlines())
    message = diagnosis.message_primary or code
    names_only_objects_and_sizes = (
        diagnosis.statement_position  # the parser's, which has seen no row
        or isinstance(error, psycopg.errors.InsufficientPrivilege)
        or message.startswith("index row ")
    )
    if names_only_objects_and_sizes and not diagnosis.context:
        return message
    if diagnosis.constraint_name:
        return f"the constraint or index {diagnosis.constraint_name} does not allow it ({code})"
    if diagnosis.column_name:
        return f"the column {diagnosis.column_name} does not allow it ({code})"
    return f"{code}, whose text is in the server's log"
