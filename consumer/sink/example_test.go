package sink_test

import (
	"context"
	"log"
	"time"

	"github.com/auditfeed/auditfeed/consumer/sink"
	"github.com/auditfeed/auditfeed/schemas"
)

// The URL "-" is standard output. A file, a table or a SIEM differs only in its URL.
func ExampleOpen() {
	ctx := context.Background()
	s, err := sink.Open(ctx, "-", sink.Options{Format: "text"})
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()

	events := []*schemas.Event{{
		Kind: schemas.KindDDL, PublishedAt: time.Date(2026, 3, 17, 9, 7, 0, 0, time.UTC),
		DDL: &schemas.DDL{Op: schemas.OpColumnDropped, TableName: "ORDERS", ColumnName: new("NOTE")},
	}}
	rejected, err := s.Write(ctx, events)
	switch {
	case sink.Fatal(err):
		log.Print("stop, since retrying cannot help: ", err)
	case err != nil:
		log.Print("write the whole batch again: ", err)
	}
	for _, r := range rejected {
		log.Print("the sink will never take ", events[r.Index].EventID, ": ", r.Reason)
	}
	// Output: 2026-03-17T09:07:00Z ddl    column_dropped  "ORDERS" column NOTE
}
