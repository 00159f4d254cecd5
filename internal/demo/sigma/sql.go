package sigma

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"
)

type statement struct {
	sql  string
	args []any
}

func transact(ctx context.Context, db *sql.DB, statements []statement) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it does nothing after a commit, and the first error is the one to report
	for _, st := range statements {
		if _, err := tx.ExecContext(ctx, st.sql, st.args...); err != nil {
			return fmt.Errorf("%s: %w", st.sql, err)
		}
	}
	return tx.Commit()
}

func identifier(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

func (s *Simulator) qualified(name string) string {
	if s.opts.Schema == "" {
		return identifier(name)
	}
	return identifier(s.opts.Schema) + "." + identifier(name)
}

// ddl fills in a table's name, and the types that the two databases spell differently.
func (s *Simulator) ddl(format, table string) statement {
	if s.opts.Postgres {
		format = strings.NewReplacer(" BLOB", " BYTEA", " TIMESTAMP", " TIMESTAMPTZ").Replace(format)
	}
	return statement{sql: fmt.Sprintf(format, s.qualified(table))}
}

func (s *Simulator) insert(table string, columns []string, args ...any) statement {
	names, marks := make([]string, len(columns)), make([]string, len(columns))
	for i, c := range columns {
		names[i], marks[i] = identifier(c), fmt.Sprint("$", i+1)
	}
	return statement{fmt.Sprintf("INSERT INTO %s (%s) VALUES (%s)", s.qualified(table), strings.Join(names, ", "), strings.Join(marks, ", ")), args}
}

func formatTime(t time.Time) string { return t.Format(time.RFC3339Nano) }

func underscored(id string) string { return strings.ReplaceAll(id, "-", "_") }

func (t *table) dataName() string { return "SIGDS_" + underscored(t.id.String()) }

// walOf names the WAL for t's latest edit, and sees to it that it is created.
func (s *Simulator) walOf(t *table) string {
	name := "SIGDS_WAL_DS_" + underscored(t.id.String())
	if s.opts.Naming == PerConnection || s.opts.Naming == Both && t.editNum < t.ownWALFrom {
		name = "SIGDS_WAL_" + underscored(s.connection)
	}
	if !s.created[name] {
		s.created[name] = true
		idType := "BLOB"
		if s.opts.TextIDs {
			idType = "TEXT"
		}
		t.setup = append(t.setup, s.ddl(`CREATE TABLE %s (ds_id `+idType+`, edit_num BIGINT, "timestamp" TIMESTAMP, edit TEXT, metadata TEXT)`, name))
	}
	return name
}

func (s *Simulator) insertEntry(t *table, e Edit) statement {
	var id any = t.id[:]
	if s.opts.TextIDs {
		id = e.DSID
	}
	return s.insert(e.WAL, []string{"ds_id", "edit_num", "timestamp", "edit", "metadata"}, id, e.EditNum, formatTime(e.At), e.RawEdit, e.RawMetadata)
}

func (s *Simulator) createData(t *table) statement {
	return s.ddl(`CREATE TABLE %s ("ID" BLOB, "SEQ_NUM" BLOB, "ROW_VERSION" BIGINT, "TOMBSTONE_VERSION" BIGINT, "UPDATED_BY" TEXT, "UPDATED_AT" TIMESTAMP)`, t.dataName())
}

var sqlTypes = map[string]string{typeText: "TEXT", typeNumber: "NUMERIC", typeBoolean: "BOOLEAN", typeDatetime: "TIMESTAMP"}

func (s *Simulator) alterData(t *table, c Column) statement {
	return s.ddl("ALTER TABLE %s ADD COLUMN "+identifier(c.Code)+" "+sqlTypes[c.Type], t.dataName())
}

// insertVersion stores r's cells as the version that e made. Cells are bound as
// text, which both databases convert to the column's type.
func (s *Simulator) insertVersion(t *table, r *row, e Edit, tombstone any) statement {
	columns := []string{"ID", "SEQ_NUM", "ROW_VERSION", "TOMBSTONE_VERSION", "UPDATED_BY", "UPDATED_AT"}
	args := []any{r.id[:], r.position[:], e.EditNum, tombstone, e.Actor, formatTime(e.At)}
	for _, c := range t.columns {
		if v := r.cells[c.Code]; !v.Null {
			columns, args = append(columns, c.Code), append(args, v.Text)
		}
	}
	return s.insert(t.dataName(), columns, args...)
}

func (s *Simulator) markDeleted(t *table, r *row, e Edit) statement {
	return statement{
		"UPDATE " + s.qualified(t.dataName()) + ` SET "TOMBSTONE_VERSION" = $1 WHERE "ID" = $2 AND "ROW_VERSION" = $3`,
		[]any{e.EditNum, r.id[:], r.version},
	}
}
