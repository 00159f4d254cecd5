"""Print a feed's events as JSON Lines, with an ordinary Kafka consumer.

    pip install 'confluent-kafka[avro]'
    python consume.py --registry http://localhost:8081
    auditfeed schema > event.avsc && python consume.py --schema event.avsc

It checks no seal, so it trusts whoever can write to the topics.
"""

import argparse
import io
import json
from collections.abc import Callable
from datetime import datetime
from typing import Any

import fastavro
from confluent_kafka import Consumer, KafkaError, KafkaException
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from fastavro.schema import fingerprint, load_schema, to_parsing_canonical_form


def single_object(path: str) -> Callable[[bytes], Any]:
    """Return a decoder for a feed that is published without a registry."""
    schema = load_schema(path)
    own = fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")

    def decode(value: bytes) -> Any:
        if value[:10] != b"\xc3\x01" + bytes.fromhex(own):
            raise ValueError(f"the record was not written with the schema in {path}")
        return fastavro.schemaless_reader(io.BytesIO(value[10:]), schema)

    return decode


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--brokers", default="localhost:9092")
    parser.add_argument("--feed", default="auditfeed")
    parser.add_argument("--stream", default="edits", help="edits, ddl, jobs or alerts")
    parser.add_argument("--once", action="store_true", help="catch up, then exit")
    framing = parser.add_mutually_exclusive_group(required=True)
    framing.add_argument("--registry", help="the schema registry's URL")
    framing.add_argument("--schema", help="a file that 'auditfeed schema' printed")
    args = parser.parse_args()

    decode: Callable[[bytes], Any]
    if args.registry:
        decode = AvroDeserializer(SchemaRegistryClient({"url": args.registry}))
    else:
        decode = single_object(args.schema)

    consumer = Consumer(
        {
            "bootstrap.servers": args.brokers,
            "group.id": f"{args.feed}.example-python.{args.stream}",
            "auto.offset.reset": "earliest",
            "enable.auto.offset.store": False,  # commit only what was handled
            "enable.partition.eof": args.once,
        }
    )
    consumer.subscribe([f"{args.feed}.{args.stream}"])
    ended: set[int | None] = set()
    try:
        while not ended or len(ended) < len(consumer.assignment()):
            if (message := consumer.poll(1)) is None:
                continue
            if error := message.error():
                if error.code() != KafkaError._PARTITION_EOF:
                    raise KafkaException(error)
                ended.add(message.partition())
                continue
            if "auditfeed.heartbeat" not in dict(message.headers() or []):
                event = decode(message.value() or b"")
                print(json.dumps(event, default=datetime.isoformat), flush=True)
            consumer.store_offsets(message)
    finally:
        consumer.close()


if __name__ == "__main__":
    main()
