package history_test

import (
	"context"
	"fmt"
	"log"

	"github.com/auditfeed/auditfeed/consumer"
	"github.com/auditfeed/auditfeed/consumer/history"
)

// List what one user did to an input table. A Reader of brokers serves as well.
func ExampleLoad() {
	ctx := context.Background()
	r, err := consumer.Open(consumer.Config{ArchiveDir: "../verify/testdata/v1/archive"})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()

	tables, err := history.List(ctx, r)
	if err != nil {
		log.Panic(err)
	}
	table, err := history.Load(ctx, r, tables[0].DSID, history.Options{})
	if err != nil {
		log.Panic(err)
	}
	entries, _, err := table.Entries(history.Filter{Actors: []string{"ada"}})
	if err != nil {
		log.Panic(err)
	}
	for e := range entries {
		if e.Kind == "edit" {
			fmt.Println(*table.Title, *e.EditNum, *e.Op, *e.Actor)
		}
	}
	// Output:
	// Budget 1 updateRow ada@example.com
	// Budget 2 updateRow ada@example.com
}
