package consumer_test

import (
	"context"
	"fmt"
	"log"

	"github.com/auditfeed/auditfeed/consumer"
)

// Follow a feed as a member of a consumer group, which keeps the position.
func ExampleReader_Read() {
	r, err := consumer.Open(consumer.Config{Brokers: []string{"localhost:9092"}})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()

	opts := consumer.Options{Group: "auditfeed.mine", Follow: true}
	err = r.Read(context.Background(), opts, func(_ context.Context, b *consumer.Batch) error {
		for _, e := range b.Events {
			fmt.Println(e.Kind, e.EventID)
		}
		return nil // the batch is handled, and its position may be committed
	})
	log.Print(err)
}

// An archive is read like a feed, and needs no broker.
func ExampleReader_Read_archive() {
	r, err := consumer.Open(consumer.Config{ArchiveDir: "verify/testdata/v1/archive"})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()

	edits := 0
	err = r.Read(context.Background(), consumer.Options{Streams: []string{"edits"}}, func(_ context.Context, b *consumer.Batch) error {
		edits += len(b.Events)
		return nil
	})
	fmt.Println(edits, "edits, error:", err)
	// Output: 4 edits, error: <nil>
}
