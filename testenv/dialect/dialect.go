// Package dialect parses statements with parsers that we did not write, for SQL
// that no independent engine here can run. A parse proves the grammar, and not
// that the tables and functions exist.
package dialect

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/auditfeed/auditfeed/testenv"
)

//go:embed check.py
var script string

// Check fails t for each statement that is not SQL in the dialect, "snowflake"
// or "databricks", and if there are no statements. sqlglot is the judge, and
// sqlfluff for the SHOW and DESCRIBE forms that sqlglot does not know. It skips
// t unless testenv.Real, so give it a test or subtest of its own.
func Check(t testing.TB, dialect string, statements []string) {
	t.Helper()
	if len(statements) == 0 {
		t.Fatal("no statement was recorded")
	}
	statements = slices.Compact(slices.Sorted(slices.Values(statements)))
	for i, problem := range parseErrors(t, dialect, statements) {
		if problem != "" {
			t.Errorf("not %s SQL: %.1000s\n%.2000s", dialect, problem, statements[i])
		}
	}
}

// parseErrors says why each statement does not parse, or "" if it does.
func parseErrors(t testing.TB, dialect string, statements []string) []string {
	t.Helper()
	in, err := json.Marshal(statements)
	if err != nil {
		t.Fatal(err)
	}
	var stderr bytes.Buffer
	cmd := exec.Command(filepath.Join(testenv.Need(t, "sqlglot"), "bin", "python"), "-c", script, dialect)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(in), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("run the parsers: %v\n%s", err, &stderr)
	}
	var found []string
	if err := json.Unmarshal(out, &found); err != nil || len(found) != len(statements) {
		t.Fatalf("the parsers judged %d of %d statements: %v", len(found), len(statements), err)
	}
	return found
}
