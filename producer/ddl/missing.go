package ddl

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

// secondScan is the longest wait for the scan that confirms a missing table.
const secondScan = 2 * time.Second

// missed returns the published tables that are in scope and that the scan lacks.
func (sc *scan) missed() (missed []*table) {
	for name, t := range sc.was.tables {
		if sc.now[name] == nil && t.present() && sc.filter.holds(split(name).table(), sc.coverage.Scope.Home) {
			missed = append(missed, t)
		}
	}
	slices.SortFunc(missed, func(a, b *table) int { return strings.Compare(a.Name, b.Name) })
	return missed
}

// occupied returns the schemas in which the scan found a table.
func (sc *scan) occupied() map[string]bool {
	found := map[string]bool{}
	for _, def := range sc.now {
		found[schemaOf(def.Table)] = true
	}
	return found
}

// publishMissed drops the tables that two scans in a row have missed, unless
// their whole schema went with them.
func (sc *scan) publishMissed(ctx context.Context, missed []*table) error {
	if len(missed) == 0 {
		sc.absent = nil
		return nil
	}
	bySchema := map[string][]*table{}
	for _, t := range missed {
		schema := schemaOf(split(t.Name).table())
		bySchema[schema] = append(bySchema[schema], t)
	}
	occupied, absent := sc.occupied(), map[string]time.Time{}
	for _, schema := range slices.Sorted(maps.Keys(bySchema)) {
		tables := bySchema[schema]
		if !occupied[schema] && sc.was.missing[schema] {
			continue
		}
		var twice []*table
		for _, t := range tables {
			if _, ok := sc.absent[t.Name]; ok {
				twice = append(twice, t)
			} else {
				absent[t.Name] = sc.notBefore(split(t.Name).table())
			}
		}
		var err error
		if occupied[schema] {
			err = sc.drop(ctx, twice)
		} else if len(twice) == len(tables) {
			err = sc.emptied(ctx, schema, tables)
		} else {
			for _, t := range twice { // they share the fate of the rest
				absent[t.Name] = sc.absent[t.Name]
			}
		}
		if err != nil {
			return err
		}
	}
	sc.absent = absent
	return nil
}

// emptied deals with a schema that has lost all its tables. That is more often a
// lost grant or a bad scan than DDL, so it takes one table, and a second opinion
// that the schema is there without it, to make a drop.
func (sc *scan) emptied(ctx context.Context, schema string, tables []*table) error {
	if len(tables) == 1 {
		last := split(tables[0].Name).table()
		scope := source.Scope{Match: func(t source.Table) bool { return t == last }}
		if schema != "" {
			scope.Schemas = []string{schema}
		}
		listed, err := sc.warehouse.Probe(ctx, scope)
		if err != nil && !refusal.Is(err) {
			return fmt.Errorf("look for schema %s: %w", schema, err)
		}
		if err == nil && len(listed) == 0 {
			return sc.drop(ctx, tables)
		}
	}
	return sc.schemaNotice(ctx, schema, schemas.NoticeSchemaMissing, fmt.Sprintf(
		"Schema %s shows none of its tables (%d were known): they were dropped, or a grant was revoked. No drops are published while it shows none.",
		schema, len(tables)))
}

func (sc *scan) drop(ctx context.Context, tables []*table) error {
	if len(tables) == 0 {
		return nil
	}
	renamedTo := map[string]*table{}
	for _, t := range sc.state.view(sc.opts.Name).tables {
		if t.RenamedFrom != "" {
			renamedTo[t.RenamedFrom+"\x00"+t.ID] = t
		}
	}
	for _, t := range tables {
		d := tableChange(schemas.OpTableDropped, t.Columns)
		d.NotBefore = new(sc.absent[t.Name])
		if to := renamedTo[t.Name+"\x00"+t.ID]; to != nil && sc.now[to.Name] != nil {
			// The new name has another key, and must not be the half that a crash loses.
			if err := sc.out.Flush(ctx); err != nil {
				return err
			}
			d.RenamedTo, d.Confirmed = new(to.Name), true
		}
		if err := sc.out.Append(ctx, sc.event(split(t.Name).table(), t.ID, d)); err != nil {
			return err
		}
	}
	return nil
}

// restoreSchemas ends the notice of each missing schema that shows tables again.
func (sc *scan) restoreSchemas(ctx context.Context) error {
	if len(sc.was.missing) == 0 {
		return nil
	}
	occupied := sc.occupied()
	for _, schema := range slices.Sorted(maps.Keys(sc.was.missing)) {
		if !occupied[schema] {
			continue
		}
		if err := sc.schemaNotice(ctx, schema, schemas.NoticeSchemaRestored, fmt.Sprintf("Schema %s shows tables again.", schema)); err != nil {
			return err
		}
	}
	return nil
}

func (sc *scan) schemaNotice(ctx context.Context, schema, noticeType, detail string) error {
	e := sc.notice(schema+".*", noticeType, detail)
	e.Origin, e.Notice.SubjectID = optional(schema), &schema
	return sc.out.Append(ctx, e)
}
