package shapes

import (
	"bytes"
	"fmt"
	"io"
	"text/tabwriter"
)

// Report is what Read found. It names no table, and is its own JSON form.
type Report struct {
	Tables int `json:"tables"`
	// TablesSampled were too long to read whole, and TablesRefused could not be read.
	TablesSampled  int   `json:"tables_sampled"`
	TablesRefused  int   `json:"tables_refused"`
	Rows           int64 `json:"rows"`
	BrokenEdits    int64 `json:"broken_edits"`
	BrokenMetadata int64 `json:"broken_metadata"`
	// Columns are each a name and a type, and count the tables that have rows.
	Columns []Count `json:"columns"`
	// Operations and Paths count entries. A * stands for keys that may be data.
	Operations []Count `json:"operations"`
	Paths      []Count `json:"paths"`
}

// Count is how often something was met, and how often auditfeed passed over it.
type Count struct {
	Name          string `json:"name"`
	Count         int64  `json:"count"`
	NotUnderstood int64  `json:"not_understood"`
}

// WriteText writes the report for a person.
func (r *Report) WriteText(w io.Writer) error {
	var b bytes.Buffer
	fmt.Fprintf(&b, "WAL tables: %d\nRows read: %d\n", r.Tables, r.Rows)
	for _, n := range []Count{
		{Name: fmt.Sprintf("Tables read only to row %d", maxRows), Count: int64(r.TablesSampled)},
		{Name: "Tables that could not be read", Count: int64(r.TablesRefused)},
		{Name: "Rows whose edit is not JSON", Count: r.BrokenEdits},
		{Name: "Rows whose metadata is not JSON", Count: r.BrokenMetadata},
	} {
		if n.Count > 0 {
			fmt.Fprintf(&b, "%s: %d\n", n.Name, n.Count)
		}
	}
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	section := func(heading string, list []Count) {
		fmt.Fprintf(table, "\n%s\n", heading)
		for _, n := range list {
			notUnderstood := "-"
			if n.NotUnderstood > 0 {
				notUnderstood = fmt.Sprint(n.NotUnderstood)
			}
			fmt.Fprintf(table, "%s\t%d\t%s\n", n.Name, n.Count, notUnderstood)
		}
	}
	section("COLUMN\tTABLES\tNOT READ", r.Columns)
	section("OPERATION\tROWS\tNOT UNDERSTOOD", r.Operations)
	section("JSON PATH\tROWS\tNOT UNDERSTOOD", r.Paths)
	if err := table.Flush(); err != nil {
		return err
	}
	b.WriteString("\nA * stands for keys that may be your data. Values are never shown.\n")
	_, err := b.WriteTo(w)
	return err
}
