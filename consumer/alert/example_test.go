package alert_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/auditfeed/auditfeed/consumer"
	"github.com/auditfeed/auditfeed/consumer/alert"
	"github.com/auditfeed/auditfeed/schemas"
)

// printer is a Journal that stores nothing, so each Run raises the same alerts again.
type printer struct{ state *alert.State }

func (p printer) Append(_ context.Context, e *schemas.Event) error {
	p.state.Fold(e)
	fmt.Println(e.Alert.Severity, e.Alert.RuleName)
	return nil
}

func (printer) Mark(string) string                                            { return "" }
func (printer) SetMark(context.Context, string, string, *schemas.Event) error { return nil }
func (printer) Done() <-chan struct{}                                         { return nil }
func (printer) Err() error                                                    { return nil }
func (printer) Close(context.Context) error                                   { return nil }

// Try the built-in rules on an archive. Its feed stopped long ago, which is an alert.
func ExampleRun() {
	rules, err := alert.Load("")
	if err != nil {
		log.Fatal(err)
	}
	r, err := consumer.Open(consumer.Config{ArchiveDir: "../verify/testdata/v1/archive"})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()

	report, err := alert.Run(context.Background(), alert.Config{
		Rules: rules, Reader: r, Once: true,
		Open: func(_ context.Context, s *alert.State) (alert.Journal, error) { return printer{s}, nil },
		Now:  func() time.Time { return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC) },
	})
	fmt.Println(report.Events, "events, error:", err)
	// Output:
	// critical feed_silent
	// 4 events, error: <nil>
}
