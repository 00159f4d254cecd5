package snowflake

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"github.com/auditfeed/auditfeed/testenv"
)

// Fakesnow is a database of one test's own, on the emulator that a package's
// tests share. The package's TestMain must be testenv.Main.
type Fakesnow struct {
	// Database has an empty Schema.
	Database string

	t           testing.TB
	addr, token string
}

var sharedFakesnow = sync.OnceValues(func() (addr string, err error) {
	dir, err := testenv.Install("fakesnow")
	if err != nil {
		return "", err
	}
	port, err := testenv.FreePort()
	if err != nil {
		return "", err
	}
	cmd := exec.Command(filepath.Join(dir, "bin", "uvicorn"), "fakesnow.server:app", "--host", "127.0.0.1", "--port", strconv.Itoa(port), "--no-access-log")
	addr = "127.0.0.1:" + strconv.Itoa(port)
	return addr, testenv.StartServer(cmd, addr, testenv.AtExit)
})

// StartFakesnow skips t unless testenv.Real.
func StartFakesnow(t testing.TB) *Fakesnow {
	t.Helper()
	testenv.NeedReal(t, "fakesnow")
	addr, err := sharedFakesnow()
	if err != nil {
		t.Fatal(err)
	}
	f := &Fakesnow{t: t, addr: addr, Database: "DB_" + newID()[:8]}
	// fakesnow makes the database and the schema that a sign-in names.
	f.token, err = f.post("/session/v1/login-request?databaseName="+f.Database+"&schemaName="+Schema,
		map[string]any{"data": map[string]any{"SESSION_PARAMETERS": map[string]any{}}})
	if err != nil {
		t.Fatal(err)
	}
	return f
}

// URL is a source URL.
func (f *Fakesnow) URL() string { return bareURL(f.addr, f.Database) + "&password=" + Password }

// Exec runs a statement, and drops its result.
func (f *Fakesnow) Exec(sql string) {
	f.t.Helper()
	if _, err := f.post("/queries/v1/query-request", map[string]any{"sqlText": sql}); err != nil {
		f.t.Fatalf("%v\n%.500s", err, sql)
	}
}

func (f *Fakesnow) post(path string, request any) (token string, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return "", err
	}
	req, err := http.NewRequest(http.MethodPost, "http://"+f.addr+path, bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	req.Header.Set("Authorization", `Snowflake Token="`+f.token+`"`)
	req.Close = true // uvicorn ends idle connections, and a POST is not sent again
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	var answer struct {
		Success bool
		Message string
		Data    struct{ Token string }
	}
	if err := json.NewDecoder(resp.Body).Decode(&answer); err != nil || !answer.Success {
		return "", fmt.Errorf("fakesnow answered %s: %.1000s", resp.Status, answer.Message)
	}
	return answer.Data.Token, nil
}
