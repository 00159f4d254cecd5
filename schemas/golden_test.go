package schemas_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/auditfeed/auditfeed/schemas"
)

// Each folder of testdata is one released schema, with an event that sets every
// field, in both framings and as JSON. A release that changes the schema adds a
// folder, and changes none.
func TestEventsOfEveryReleaseAreRead(t *testing.T) {
	dirs, _ := filepath.Glob("testdata/v[0-9]*")
	current := false
	for _, dir := range dirs {
		read := func(name string) []byte {
			b, err := os.ReadFile(filepath.Join(dir, name))
			if err != nil {
				t.Fatal(err)
			}
			return b
		}
		schema, want := string(read("event.avsc")), new(schemas.Event)
		current = current || schema == schemas.Text()
		dec := schemas.Decoder{Lookup: func(context.Context, uint32) (string, error) { return schema, nil }}
		if err := dec.Learn(schemas.Prefix(read("single-object.avro")), schema); err != nil {
			t.Fatal(err)
		}
		if err := json.Unmarshal(read("event.json"), want); err != nil {
			t.Fatal(err)
		}
		for _, name := range []string{"single-object.avro", "confluent.avro"} {
			got, err := dec.Decode(t.Context(), read(name))
			if diff := cmp.Diff(want, got); err != nil || diff != "" {
				t.Errorf("%s/%s: %v\n%s", dir, name, err, diff)
			}
		}
	}
	if !current {
		t.Error("testdata has no folder for the present schema")
	}
}
