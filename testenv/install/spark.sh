# Spark's jars come from pyspark's archive, which unpacks much faster than it installs.
python3 -m venv venv
venv/bin/pip download -q --disable-pip-version-check --no-deps pyspark==4.1.2
tar -xzf pyspark-*.tar.gz --strip-components=2 --wildcards '*/deps/bin' '*/deps/jars'

# Delta Lake's other dependencies are among Spark's jars.
maven delta io.delta:delta-spark_4.1_2.13:4.3.1
mv delta/delta-*.jar delta/unitycatalog-*.jar jars
rm -r delta venv pyspark-*.tar.gz
