maven libs org.apache.kafka:connect-runtime:4.4.0 org.apache.kafka:connect-json:4.4.0 \
  io.debezium:debezium-connector-postgres:3.7.1.Final org.slf4j:slf4j-simple:2.0.17
