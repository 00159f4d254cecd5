// Package rsyslog runs a real rsyslog for tests, with its default limits.
package rsyslog

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/auditfeed/auditfeed/testenv"
)

// A Message is what rsyslog made of a frame.
type Message struct{ Time, App, ID, Facility, Severity, Text string }

// Server is one rsyslogd.
type Server struct {
	Addr string
	log  string
}

const config = `global(workDirectory=%q %s)
module(load="imtcp" %s)
template(name="fields" type="list" option.jsonf="on") {
	property(outname="time" name="timereported" dateFormat="rfc3339" format="jsonf")
	property(outname="app" name="app-name" format="jsonf")
	property(outname="id" name="msgid" format="jsonf")
	property(outname="facility" name="syslogfacility" format="jsonf")
	property(outname="severity" name="syslogseverity-text" format="jsonf")
	property(outname="text" name="msg" format="jsonf")
}
ruleset(name="received") { action(type="omfile" file=%q template="fields") }
input(type="imtcp" address="127.0.0.1" port="%d" ruleset="received")
action(type="omfile" file=%q)
`

// Start runs rsyslog until the test ends: over TLS with a self-signed
// certificate's files, or over plain TCP if they are empty. The test is skipped
// unless testenv.Real.
func Start(t testing.TB, certFile, keyFile string) *Server {
	t.Helper()
	home, dir := testenv.Need(t, "rsyslog"), t.TempDir()
	port, err := testenv.FreePort()
	if err != nil {
		t.Fatal(err)
	}
	s := &Server{Addr: fmt.Sprint("127.0.0.1:", port), log: filepath.Join(dir, "received")}
	var files, driver string
	if certFile != "" {
		files = fmt.Sprintf("defaultNetstreamDriverCAFile=%q defaultNetstreamDriverCertFile=%[1]q defaultNetstreamDriverKeyFile=%q", certFile, keyFile)
		driver = `streamDriver.name="gtls" streamDriver.mode="1" streamDriver.authMode="anon"`
	}
	path := filepath.Join(dir, "rsyslog.conf")
	if err := os.WriteFile(path, fmt.Appendf(nil, config, dir, files, driver, s.log, port, filepath.Join(dir, "own")), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(filepath.Join(home, "rsyslogd"), "-n", "-iNONE", "-f", path)
	if err := testenv.StartServer(cmd, s.Addr, t.Cleanup); err != nil {
		t.Fatal(err)
	}
	return s
}

// Messages returns what has reached rsyslog's file so far.
func (s *Server) Messages(t testing.TB) (all []Message) {
	t.Helper()
	text, err := os.ReadFile(s.log)
	if err != nil && !os.IsNotExist(err) {
		t.Fatal(err)
	}
	for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
		var m Message
		if err := json.Unmarshal(line, &m); err != nil {
			t.Fatalf("%v: %s", err, line)
		}
		all = append(all, m)
	}
	return all
}
