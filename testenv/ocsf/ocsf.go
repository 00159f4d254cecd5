// Package ocsf runs the OCSF project's own validator.
package ocsf

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/auditfeed/auditfeed/testenv"
)

// Validate returns each document's errors and warnings under OCSF 1.8. It skips
// the test unless testenv.Real.
func Validate(t testing.TB, documents [][]byte) [][]string {
	t.Helper()
	home, in, out := testenv.Need(t, "ocsf"), t.TempDir(), t.TempDir()
	for i, doc := range documents {
		if err := os.WriteFile(filepath.Join(in, fmt.Sprint(i, ".json")), doc, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	cmd := exec.Command(filepath.Join(home, "bin", "ocsf-toolkit"), "--schema", filepath.Join(home, "schema.json"), "--validate", "--events-dir", in, "--output-dir", out)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	findings := make([][]string, len(documents))
	for i := range documents {
		var report struct {
			Validation struct{ Errors, Warnings []struct{ Message string } }
		}
		text, err := os.ReadFile(filepath.Join(out, "reports", fmt.Sprint(i, ".json")))
		if err == nil {
			err = json.Unmarshal(text, &report)
		}
		if err != nil {
			t.Fatal(err)
		}
		for _, f := range append(report.Validation.Errors, report.Validation.Warnings...) {
			findings[i] = append(findings[i], f.Message)
		}
	}
	return findings
}
