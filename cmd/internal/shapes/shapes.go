// Package shapes describes a WAL without quoting it: its columns, operations and
// JSON key paths, and which of them auditfeed does not understand. A user can
// send the report to us, so it must hold none of their data, even where that
// data is a JSON key.
package shapes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/producer/wal"
	"github.com/auditfeed/auditfeed/source"
)

const (
	// maxRows is how many rows of one table are read.
	maxRows = 100_000
	// maxPaths bounds the memory that keys made of data can take.
	maxPaths = 20_000
)

// Warehouse is where the WAL is.
type Warehouse interface {
	Probe(ctx context.Context, scope source.Scope) ([]source.Stamp, error)
	Rows(ctx context.Context, table source.Table, each func(source.Row) error) error
}

var errEnough = errors.New("enough rows")

// Read describes the WAL tables in scope. A table that is refused is counted,
// unless all are.
func Read(ctx context.Context, w Warehouse, scope source.Scope) (*Report, error) {
	stamps, err := w.Probe(ctx, source.Scope{Schemas: scope.Schemas, Match: func(t source.Table) bool {
		return source.IsWAL(t) && (scope.Match == nil || scope.Match(t))
	}})
	if err != nil {
		return nil, fmt.Errorf("look for WAL tables: %w", err)
	}
	c := &collector{columns: counts{}, operations: counts{}, paths: counts{}, words: words{}}
	c.Tables = len(stamps)
	for _, stamp := range stamps {
		switch err := c.readTable(ctx, w, stamp.Table); {
		case err == nil:
		case errors.Is(err, errEnough):
			c.TablesSampled++
		case refusal.Is(err) && c.TablesRefused+1 < len(stamps):
			c.TablesRefused++
		default:
			return nil, fmt.Errorf("read %s: %w", stamp.Table, err)
		}
	}
	return c.report(), nil
}

// collector is a Report in the making. Its names may still be users' data.
type collector struct {
	Report
	columns, operations, paths counts
	words                      words
}

// counts are by name.
type counts map[string]Count

func (c counts) add(name string, total, notUnderstood int64) {
	c[name] = Count{name, c[name].Count + total, c[name].NotUnderstood + notUnderstood}
}

func (c counts) countOne(name string, understood bool) {
	if _, known := c[name]; !known && !understood && len(c) >= maxPaths {
		name = hidden
	}
	if understood {
		c.add(name, 1, 0)
	} else {
		c.add(name, 1, 1)
	}
}

// sorted is never nil, so that JSON has a list.
func (c counts) sorted() []Count {
	list := make([]Count, 0, len(c))
	for _, count := range c {
		list = append(list, count)
	}
	slices.SortFunc(list, func(a, b Count) int { return cmp.Compare(a.Name, b.Name) })
	return list
}

var (
	columnName = regexp.MustCompile(`^[A-Za-z_]{1,40}$`)
	columnType = regexp.MustCompile(`^[\w (),]{0,60}$`)
	walColumns = []string{"ds_id", "edit_num", "timestamp", "edit", "metadata"}
)

func (c *collector) readTable(ctx context.Context, w Warehouse, table source.Table) error {
	rows := 0
	return w.Rows(ctx, table, func(row source.Row) error {
		rows++
		if rows > maxRows {
			return errEnough
		}
		var edit, metadata string
		for i, f := range row.Columns {
			name := strings.ToLower(f.Name)
			switch name {
			case "edit":
				edit = row.Values[i].Text
			case "metadata":
				metadata = row.Values[i].Text
			}
			if rows == 1 {
				c.columns.countOne(strings.TrimSpace(ifMatch(columnName, f.Name)+" "+ifMatch(columnType, f.Type)), slices.Contains(walColumns, name))
			}
		}
		c.addEntry(edit, metadata)
		return nil
	})
}

func ifMatch(form *regexp.Regexp, text string) string {
	if form.MatchString(text) {
		return text
	}
	return hidden
}

func (c *collector) addEntry(edit, metadata string) {
	shape := wal.ShapeOf(edit, metadata)
	c.Rows++
	if shape.BrokenEdit {
		c.BrokenEdits++
	} else {
		c.operations.countOne(cmp.Or(shape.Op, noOperation), shape.KnownOp)
		c.words.addJSON(edit)
	}
	if shape.BrokenMetadata {
		c.BrokenMetadata++
	} else {
		c.words.addJSON(metadata)
	}
	for _, p := range shape.Paths {
		c.paths.countOne(p.Name, p.Understood)
	}
}

func (c *collector) report() *Report {
	r := c.Report
	filter := newKeyFilter(c.paths, c.words)
	operations, paths := counts{}, counts{}
	for name, n := range c.operations {
		if n.Count == n.NotUnderstood && name != noOperation {
			name = strings.TrimPrefix(filter.path("edit."+name), "edit.")
		}
		operations.add(name, n.Count, n.NotUnderstood)
	}
	for name, n := range c.paths {
		paths.add(filter.path(name), n.Count, n.NotUnderstood)
	}
	r.Columns, r.Operations, r.Paths = c.columns.sorted(), operations.sorted(), paths.sorted()
	return &r
}
