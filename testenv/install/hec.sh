# The OpenTelemetry Collector's Splunk HEC receiver, without the collector
# around it. It listens on its argument, and prints each event that it accepts.
cat >main.go <<'GO'
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"

	"github.com/open-telemetry/opentelemetry-collector-contrib/receiver/splunkhecreceiver"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/receiver/receivertest"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func print(_ context.Context, logs plog.Logs) error {
	for _, resource := range logs.ResourceLogs().All() {
		for _, scope := range resource.ScopeLogs().All() {
			for _, r := range scope.LogRecords().All() {
				must(0, json.NewEncoder(os.Stdout).Encode(map[string]any{
					"time": r.Timestamp().AsTime(), "event": r.Body().AsRaw(), "attributes": resource.Resource().Attributes().AsRaw(),
				}))
			}
		}
	}
	return nil
}

func main() {
	ctx, factory := context.Background(), splunkhecreceiver.NewFactory()
	config := factory.CreateDefaultConfig()
	must(0, confmap.NewFromStringMap(map[string]any{"endpoint": os.Args[1]}).Unmarshal(config))
	receiver := must(factory.CreateLogs(ctx, receivertest.NewNopSettings(factory.Type()), config, must(consumer.NewLogs(print))))
	must(0, receiver.Start(ctx, componenttest.NewNopHost()))
	select {}
}
GO
go mod init receiver
go get github.com/open-telemetry/opentelemetry-collector-contrib/receiver/splunkhecreceiver@v0.147.0
go build -mod=mod -o receiver .
