# fakesnow imports a module that version 5 of the connector no longer has.
pypi 'fakesnow[server]==0.12.1' snowflake-connector-python==4.8.1 duckdb==2.0.1 sqlglot==30.22.0
