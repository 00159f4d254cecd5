package jobs_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv/sourcetest"
)

// tables is a warehouse in memory. A row is its cells, with commas between them;
// an empty or absent cell is null.
type tables struct {
	jobs, objects []string
	jobColumns    string
	reads         int
	failAfter     int // if positive, how many rows the next read gives before it fails
	frozen        bool
	// probeErrs and readErrs are by table name.
	probeErrs, readErrs map[string]error
}

var errCutShort = errors.New("cut short")

func (w *tables) Probe(_ context.Context, scope source.Scope) (stamps []source.Stamp, err error) {
	for name, rows := range map[string][]string{"object_details": w.objects, "job_details": w.jobs, "other": {"x"}} {
		stamp := source.Stamp{Table: source.Table{Schema: "hevo", Name: name}, Token: "frozen", Err: w.probeErrs[name]}
		if !w.frozen {
			stamp.Token = fmt.Sprint(rows)
		}
		if rows != nil && scope.Match(stamp.Table) {
			stamps = append(stamps, stamp)
		}
	}
	return stamps, nil
}

func (w *tables) Rows(_ context.Context, t source.Table, each func(source.Row) error) error {
	w.reads++
	if err := w.readErrs[t.Name]; err != nil {
		return err
	}
	rows, columns := w.jobs, "job_id,pipeline_id,status,start_timestamp,end_timestamp,duration,__hevo__loaded_at"
	if t.Name == "object_details" {
		rows, columns = w.objects, "job_id,object,status"
	} else if w.jobColumns != "" {
		columns = w.jobColumns
	}
	var row source.Row
	for name := range strings.SplitSeq(columns, ",") {
		row.Columns = append(row.Columns, source.Field{Name: name})
	}
	for i, text := range rows {
		if i > 0 && i == w.failAfter {
			w.failAfter = 0
			return errCutShort
		}
		row.Values = row.Values[:0]
		for _, cell := range strings.Split(text+",,,,,,", ",")[:len(row.Columns)] {
			row.Values = append(row.Values, source.Value{Text: cell, Null: cell == ""})
		}
		if err := each(row); err != nil {
			return err
		}
	}
	return nil
}

// want is Rig.Want without its patience, since this warehouse never lags.
func want(t *testing.T, rig *sourcetest.Rig, lines ...string) []*schemas.Event {
	t.Helper()
	rig.Once()
	return took(t, rig, lines...)
}

// wantOfOnePoll does not wait for the source to settle.
func wantOfOnePoll(t *testing.T, rig *sourcetest.Rig, lines ...string) []*schemas.Event {
	t.Helper()
	must(rig.Poll())
	return took(t, rig, lines...)
}

func took(t *testing.T, rig *sourcetest.Rig, lines ...string) []*schemas.Event {
	t.Helper()
	events := rig.Take()
	if got := sourcetest.Describe(events); !slices.Equal(got, lines) {
		t.Fatalf("got  %q\nwant %q", got, lines)
	}
	return events
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
