package format_test

import (
	"fmt"
	"log"
	"time"

	"github.com/auditfeed/auditfeed/consumer/format"
	"github.com/auditfeed/auditfeed/schemas"
)

func ExampleEncoder_Append() {
	e := &schemas.Event{
		Kind: schemas.KindEdit, Actor: new("ana@example.com"), OccurredAt: new(time.Date(2026, 3, 17, 9, 7, 0, 0, time.UTC)),
		Edit: &schemas.Edit{EditNum: 7, Op: new(schemas.OpUpdateRow), TableTitle: new("Sales forecast"), Changes: []schemas.Change{{
			ColumnID: "Region", OldValue: new("EMEA"), OldState: schemas.StateKnown, NewValue: new("APAC"), NewState: schemas.StateKnown,
		}}},
	}
	enc, err := format.New("text", format.Options{})
	if err != nil {
		log.Fatal(err)
	}
	out, err := enc.Append(enc.Header(), e)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s", out)
	// Output: 2026-03-17T09:07:00Z edit   updateRow       "Sales forecast" by ana@example.com #7 Region: "EMEA" → "APAC"
}
