pypi 'confluent-kafka[avro]==2.16.2' cryptography==51.0.1 ruff==0.17.8 mypy==2.5.0
