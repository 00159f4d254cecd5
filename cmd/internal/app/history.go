package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/auditfeed/auditfeed/cmd/internal/deliver"
	"github.com/auditfeed/auditfeed/cmd/internal/progress"
	"github.com/auditfeed/auditfeed/consumer"
	"github.com/auditfeed/auditfeed/consumer/history"
	"github.com/auditfeed/auditfeed/internal/refusal"
)

// Inquiry is what the history verb is asked, as the flags spell it.
type Inquiry struct {
	// Table is nil to list them.
	Table                   *string
	Filter                  history.Filter
	From, Until, At, AtEdit string
	Format                  string
	JSON, Wide              bool
}

// History answers an Inquiry from the feed.
func (a *App) History(ctx context.Context, q Inquiry) error {
	format, err := q.format()
	if err != nil {
		return err
	}
	snapshot, err := q.readTimes(time.Now())
	if err != nil {
		return err
	}
	f := q.Filter
	if q.Table == nil && (q.From+q.Until+q.At+q.AtEdit != "" || len(f.Actors)+len(f.Columns)+len(f.Rows)+len(f.Where) > 0) {
		return refusal.Setting(errors.New("filters and --at need an input table"), `give its id or title, which "auditfeed history" lists`)
	}
	reader, err := a.reader(true)
	if err != nil {
		return err
	}
	defer reader.Close()
	feed := watchedFeed{a, reader}

	if q.Table == nil {
		tables, err := history.List(ctx, feed)
		if err != nil {
			return err
		}
		return format.WriteList(a.Stdout, tables)
	}
	table, err := history.Load(ctx, feed, *q.Table, history.Options{ColumnNames: a.Config.ColumnNames, TableColumnNames: a.Config.TableColumnNames})
	if err != nil {
		return err
	}
	if snapshot != nil {
		s, err := snapshot(table)
		if err != nil {
			return err
		}
		if format == history.CSV {
			a.warnEach(s.Notes)
		}
		return format.WriteSnapshot(a.Stdout, table, s)
	}
	entries, notes, err := table.Entries(f)
	if err != nil {
		return err
	}
	a.warnEach(notes)
	return format.WriteEntries(a.Stdout, table, entries)
}

func (a *App) warnEach(notes []string) {
	for _, note := range notes {
		a.Log.Warn(note)
	}
}

func (q *Inquiry) format() (history.Format, error) {
	switch name := strings.ToLower(q.Format); {
	case name == "json" || q.JSON && name == "":
		return history.JSON, nil
	case q.JSON:
		return 0, refusal.Setting(errors.New("--json and --format disagree"), "give one of them")
	case name == "csv":
		return history.CSV, nil
	case name != "" && name != "text":
		return 0, refusal.Setting(fmt.Errorf("unknown format %.40q", q.Format), "use text, json or csv")
	case q.Wide:
		return history.WideText, nil
	}
	return history.Text, nil
}

// readTimes fills in the filter's period. If a table's contents are asked for, it
// returns how to get them.
func (q *Inquiry) readTimes(now time.Time) (snapshot func(*history.Table) (*history.Snapshot, error), _ error) {
	var errs []error
	parse := func(flag, text string) (t time.Time) {
		if text != "" {
			var err error
			t, err = deliver.ParseTime(flag, text, now)
			errs = append(errs, err)
		}
		return t
	}
	q.Filter.From, q.Filter.Until = parse("from", q.From), parse("until", q.Until)
	switch {
	case q.AtEdit != "" || strings.HasPrefix(q.At, "#"):
		text := cmp.Or(q.AtEdit, q.At)
		n, err := strconv.ParseInt(strings.TrimPrefix(text, "#"), 10, 64)
		if err != nil {
			return nil, refusal.Setting(fmt.Errorf("%.40q is not an edit number", text), "write it as in --at '#42' or --at-edit 42")
		}
		snapshot = func(t *history.Table) (*history.Snapshot, error) { return t.At(n, q.Filter) }
	case q.At != "":
		when := now
		if q.At != "now" {
			when = parse("at", q.At)
		}
		snapshot = func(t *history.Table) (*history.Snapshot, error) { return t.AtTime(when, q.Filter) }
	}
	return snapshot, cmp.Or(errs...)
}

// A watchedFeed shows a read's progress, and then each kind of problem once.
type watchedFeed struct {
	*App
	reader *consumer.Reader
}

var consequences = map[string]string{
	consumer.Trimmed:    "history was trimmed by retention, so earlier edits may be missing; --archive reads an archive too",
	consumer.Foreign:    `foreign records, which the feed did not write, were skipped; "auditfeed verify" names them`,
	consumer.Break:      `records are missing from the feed, so edits may be too; "auditfeed verify" names them`,
	consumer.Unchecked:  "records could not be checked, since the start of their batch was trimmed",
	consumer.Unreadable: "records that are not events were skipped",
}

func (w watchedFeed) Read(ctx context.Context, opts consumer.Options, handle consumer.Handler) error {
	first, times := map[string]consumer.Problem{}, map[string]int{}
	if opts.OnProblem == nil {
		opts.OnProblem = func(p consumer.Problem) error {
			if times[p.Kind]++; times[p.Kind] == 1 {
				first[p.Kind] = p
			}
			return nil
		}
	}
	meter := progress.Start("history", w.Stderr, w.Log)
	opts.OnStart = func(from, end []consumer.Position) {
		for i := range from {
			meter.Expect(end[i].Offset - from[i].Offset)
		}
	}
	err := w.reader.Read(ctx, opts, func(ctx context.Context, b *consumer.Batch) error {
		meter.Add(int64(len(b.Events)))
		return handle(ctx, b)
	})
	meter.Stop()
	for _, kind := range slices.Sorted(maps.Keys(first)) {
		w.Log.Warn(cmp.Or(consequences[kind], kind), "places", times[kind], "first", first[kind].String())
	}
	return err
}
