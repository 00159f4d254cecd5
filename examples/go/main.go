// This program prints each cell that is edited in an input table, and leaves out
// bulk copies. Copy it into a module of your own: docs/consuming.md has the
// steps.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"strings"

	"github.com/auditfeed/auditfeed/consumer"
)

func main() {
	brokers := flag.String("brokers", "localhost:9092", "the Kafka brokers")
	feed := flag.String("feed", "auditfeed", "the feed's name")
	registry := flag.String("registry", "", "the schema registry, if the feed has one")
	once := flag.Bool("once", false, "catch up, then exit")
	flag.Parse()

	cfg := consumer.Config{Brokers: strings.Split(*brokers, ","), Feed: *feed, RegistryURL: *registry, Log: slog.Default()}
	if err := run(cfg, consumer.Options{Streams: []string{"edits"}, Group: *feed + ".example-go", Follow: !*once}); err != nil {
		log.Fatal(err)
	}
}

func run(cfg consumer.Config, opts consumer.Options) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	reader, err := consumer.Open(cfg)
	if err != nil {
		return err
	}
	defer reader.Close()
	if err := reader.Read(ctx, opts, show); ctx.Err() == nil {
		return err
	}
	return nil
}

// show handles one batch. The group's position moves only if it returns nil.
func show(_ context.Context, b *consumer.Batch) error {
	for _, e := range b.Events {
		if e.Edit == nil {
			continue // a notice
		}
		for _, c := range e.Edit.Changes {
			if _, err := fmt.Printf("%s %q %s -> %s\n", e.EventID, c.ColumnID, cell(c.OldValue, c.OldState), cell(c.NewValue, c.NewState)); err != nil {
				return err
			}
		}
	}
	return nil
}

func cell(value *string, state string) string {
	switch {
	case state != "known":
		return "(" + state + ")"
	case value == nil:
		return "null"
	}
	return fmt.Sprintf("%q", *value)
}
