// Package release_test holds the checkout to the two promises of a release: what
// was written against it keeps working, and what it stored opens whole.
// testenv/install/release.sh names the released commit, and builds it.
package release_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// released returns the path of something that release.sh installs.
func released(t *testing.T, path string) string {
	t.Helper()
	return filepath.Join(testenv.Need(t, "release"), path)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheExportedAPIHasNoIncompatibleChange(t *testing.T) {
	t.Parallel()
	apidiff, api := released(t, "apidiff"), released(t, "api")
	folders, err := os.ReadDir(api)
	if err != nil || len(folders) == 0 {
		t.Fatalf("%s holds no API: %v", api, err)
	}
	for _, folder := range folders {
		cmd := exec.Command(apidiff, "-m", "-incompatible", filepath.Join(api, folder.Name()), "github.com/auditfeed/auditfeed/"+folder.Name())
		cmd.Dir = testenv.Root()
		var stderr strings.Builder
		cmd.Stderr = &stderr
		// apidiff exits with 0 whatever it finds.
		if changes, err := cmd.Output(); err != nil || len(changes) > 0 {
			t.Errorf("apidiff of %s: %v\n%s%s", folder.Name(), cmd.ProcessState, changes, &stderr)
		}
	}
}
