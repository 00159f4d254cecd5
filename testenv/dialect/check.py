"""Reads a JSON list of statements, and prints why each is not SQL in a dialect.

The output is a JSON list of the same length, with "" for a statement that parses.
"""

import json
import logging
import sys

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

# sqlglot knows few forms of these, so sqlfluff judges the rest.
CATALOG_COMMANDS = ("SHOW", "DESC")


def sqlglot_fault(sql: str, dialect: str) -> str:
    try:
        trees = sqlglot.parse(sql, read=dialect)
    except SqlglotError as e:
        return f"sqlglot: {e}"
    if len(trees) != 1 or trees[0] is None:
        return "sqlglot: not one statement"
    if trees[0].find(exp.Command):
        return "sqlglot: kept as an opaque command"
    # Any two words, such as "SELEC x", parse as an expression with an alias.
    if isinstance(trees[0], (exp.Alias, exp.Condition)):
        return "sqlglot: an expression, not a statement"
    return ""


def sqlfluff_fault(sql: str, dialect: str) -> str:
    # It takes seconds to load, so only when needed.
    from sqlfluff.core import FluffConfig, Linter

    config = FluffConfig(overrides={"dialect": dialect, "templater": "raw"})
    parsed = Linter(config=config).parse_string(sql)
    if parsed.violations:
        return f"sqlfluff: {parsed.violations[0].desc()}"
    if len(list(parsed.tree.recursive_crawl("statement"))) != 1:
        return "sqlfluff: not one statement"
    return ""


def fault(sql: str, dialect: str) -> str:
    found = sqlglot_fault(sql, dialect)
    if found and sql.lstrip().upper().startswith(CATALOG_COMMANDS):
        return sqlfluff_fault(sql, dialect)
    return found


def main() -> None:
    logging.getLogger("sqlglot").setLevel(logging.ERROR)
    json.dump([fault(sql, sys.argv[1]) for sql in json.load(sys.stdin)], sys.stdout)


if __name__ == "__main__":
    main()
