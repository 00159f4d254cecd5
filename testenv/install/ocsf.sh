GOBIN=$PWD/bin go install github.com/ocsf/ocsf-toolkit/cmd/ocsf-toolkit@v0.8.0
cp "$(go env GOMODCACHE)/github.com/ocsf/ocsf-toolkit@v0.8.0/test/schema_v1.8.0.json" schema.json
