pypi sqlglot==30.41.0 sqlfluff==4.5.0
