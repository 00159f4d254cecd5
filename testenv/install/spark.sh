# Spark's jars come from pyspark's archive, which unpacks much faster than it installs.
command -v mvn >/dev/null || debian maven openjdk-17-jre-headless
python3 -m venv venv
venv/bin/pip download -q --disable-pip-version-check --no-deps pyspark==4.1.2
tar -xzf pyspark-*.tar.gz --strip-components=2 --wildcards '*/deps/bin' '*/deps/jars'
rm -r venv pyspark-*.tar.gz
for jar in delta-spark_4.1_2.13 delta-storage; do
  mvn -q -B dependency:copy -Dartifact="io.delta:$jar:4.1.0" -DoutputDirectory=jars
done
