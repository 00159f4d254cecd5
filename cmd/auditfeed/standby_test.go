//go:build unix

package main_test

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/broker"
	"github.com/auditfeed/auditfeed/testenv/cli"
)

// standbyEpochs returns the epochs that have written to the edits topic.
func standbyEpochs(s *site) map[int16]bool {
	epochs := map[int16]bool{}
	for _, records := range broker.Records(s, s.feed+".edits") {
		for _, r := range records {
			epochs[r.ProducerEpoch] = true
		}
	}
	return epochs
}

// standbyAwaitMore waits until further edits have been published.
func standbyAwaitMore(s *site) {
	before := len(s.edits())
	testenv.Eventually(s, func() error {
		if n := len(s.edits()) - before; n < 10 {
			return fmt.Errorf("only %d more edits", n)
		}
		return nil
	})
}

func TestStandbyTakesOver(t *testing.T) {
	testenv.NeedReal(t, "Kafka")
	for name, signal := range map[string]syscall.Signal{"a kill": syscall.SIGKILL, "a hang": syscall.SIGSTOP, "a clean stop": syscall.SIGTERM} {
		t.Run("after "+name, func(t *testing.T) {
			s := newSite(t, "")
			s.wh.Write(30)
			old := statusStart(t, s.args("run")...)
			s.exact()
			next := statusStart(t, s.args("run")...)
			next.await(t, "/readyz", "standby")
			stop := s.wh.KeepWriting(20 * time.Millisecond)
			standbyAwaitMore(s)

			began := time.Now()
			old.Signal(signal)
			next.await(t, "/readyz", "publisher")
			elected := time.Since(began)
			next.await(t, "/metrics", `auditfeed_source_healthy{feed="`+s.feed+`",source="warehouse",stream="edits"} 1`)
			t.Logf("after %s, the standby was elected in %s, and had published its first poll in %s", name, elected.Round(10*time.Millisecond), time.Since(began).Round(10*time.Millisecond))

			if signal == syscall.SIGSTOP {
				old.Signal(syscall.SIGCONT)
				old.await(t, "/readyz", "standby")
			} else if code := old.Wait(); signal == syscall.SIGTERM && code != 0 {
				t.Errorf("exit code %d", code)
			}
			standbyAwaitMore(s)
			stop()
			s.exact()
			if epochs := standbyEpochs(s); len(epochs) != 2 || strings.Contains(next.Output(), "fenced") {
				t.Errorf("the epochs are %v, want one for each process", epochs)
			}
		})
	}
}

func TestStandbysComeAndGoAndNobodyIsFenced(t *testing.T) {
	testenv.NeedReal(t, "Kafka")
	s := newSite(t, "")
	stop := s.wh.KeepWriting(20 * time.Millisecond)
	pair := []*statusProcess{statusStart(t, s.args("run")...), statusStart(t, s.args("run")...)}
	testenv.Eventually(t, func() error {
		_, a := pair[0].get(t, "/readyz")
		_, b := pair[1].get(t, "/readyz")
		if a+b != "publisher\nstandby\n" && b+a != "publisher\nstandby\n" {
			return fmt.Errorf("the roles are %q and %q", a, b)
		}
		return nil
	})
	for range 4 { // each arrival and each departure is an election
		visitor := statusStart(t, s.args("run")...)
		visitor.await(t, "/readyz", "standby")
		visitor.Signal(syscall.SIGTERM)
		visitor.Wait()
	}
	contains(t, cli.Run(t, 3, s.args("run", "--once")...).Stderr, "another process is publishing", "left alone")
	standbyAwaitMore(s)
	stop()
	s.exact()
	output := pair[0].Output() + pair[1].Output()
	if epochs := standbyEpochs(s); len(epochs) != 1 || strings.Count(output, "this process is the publisher") != 1 || strings.Contains(output, "fenced") {
		t.Errorf("the feed changed hands: the epochs are %v", epochs)
	}
}

func TestStandbyIsReadyInARollingUpdateAndThenTakesOver(t *testing.T) {
	s := newSite(t, "")
	s.wh.Write(30)
	old := statusStart(t, s.args("run")...)
	s.exact()

	next := statusStart(t, s.args("run")...)
	next.await(t, "/readyz", "standby")
	if code, _ := next.get(t, "/readyz"); code != http.StatusOK {
		t.Fatalf("a standby answers %d", code)
	}
	next.await(t, "/", s.wh.Edits()[29].DSID) // from the topics
	old.Signal(syscall.SIGTERM)
	s.wh.Write(30)
	next.await(t, "/readyz", "publisher")
	s.exact()
}
