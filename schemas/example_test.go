package schemas_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/auditfeed/auditfeed/schemas"
)

// An Encoder makes values as the feed's topics hold them, for instance to test a
// program that reads them with a Kafka client of its own. A Decoder checks no seal;
// package consumer does.
func Example() {
	value, err := schemas.NewEncoder().Encode(&schemas.Event{
		Kind:  schemas.KindEdit,
		Actor: new("dana@example.com"),
		Edit: &schemas.Edit{Changes: []schemas.Change{{
			ColumnID: "3HNOK9IT3B",
			OldState: schemas.StateUnknown,
			NewState: schemas.StateKnown,
			NewValue: new("1250.50"),
		}}},
	})
	if err != nil {
		log.Fatal(err)
	}

	var decoder schemas.Decoder
	e, err := decoder.Decode(context.Background(), value)
	if err != nil {
		log.Fatal(err)
	}
	for _, c := range e.Edit.Changes {
		// A value is nil if the cell is null, and also if its state is not known.
		if c.NewState == schemas.StateKnown && c.NewValue != nil {
			fmt.Println(*e.Actor, "set", c.ColumnID, "to", *c.NewValue)
		}
	}
	// Output: dana@example.com set 3HNOK9IT3B to 1250.50
}

// A feed that is published with a schema registry needs a Lookup.
func ExampleDecoder_registry() {
	value, err := schemas.NewRegistryEncoder(7).Encode(&schemas.Event{Kind: schemas.KindJob})
	if err != nil {
		log.Fatal(err)
	}

	decoder := schemas.Decoder{Lookup: func(_ context.Context, id uint32) (string, error) {
		fmt.Println("looking up schema", id)
		return schemas.Text(), nil // a real one asks the registry for /schemas/ids/7
	}}
	for range 2 {
		e, err := decoder.Decode(context.Background(), value)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(e.Kind)
	}
	// Output:
	// looking up schema 7
	// job
	// job
}

// A malformed value can be skipped. One with an unknown schema may be a real event.
func ExampleDecoder_Decode_errors() {
	var decoder schemas.Decoder
	for _, value := range []string{"not Avro", "\x00\x00\x00\x00\x07"} {
		_, err := decoder.Decode(context.Background(), []byte(value))
		switch {
		case errors.Is(err, schemas.ErrMalformed):
			fmt.Println("skip:", err)
		case err != nil:
			fmt.Println("stop:", err)
		}
	}
	// Output:
	// skip: not an auditfeed event: 8 bytes without Avro framing
	// stop: unknown schema: id 7 is in a schema registry, and none is set
}

func ExampleAppendJSON() {
	line, err := schemas.AppendJSON(nil, &schemas.Event{
		EventID: "e1", Kind: schemas.KindNotice, Feed: "auditfeed", Generation: "g1", EventKey: "auditfeed", Seq: 1,
		PublishedAt: time.Date(2026, 3, 17, 14, 5, 0, 0, time.UTC),
		Notice:      &schemas.Notice{NoticeType: schemas.NoticeReset, Detail: "An operator reset the feed."},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.86s...\n", line)
	// Output: {"event_id":"e1","kind":"notice","feed":"auditfeed","generation":"g1","event_key":"aud...
}
