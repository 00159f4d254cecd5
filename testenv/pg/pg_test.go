package pg

import (
	"testing"

	"github.com/auditfeed/auditfeed/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestEachDatabaseIsEmpty(t *testing.T) {
	for range 2 {
		Exec(t, URL(t), "CREATE TABLE same_name (n int)")
	}
}

func TestDataOutlastsAnOutage(t *testing.T) {
	testenv.NeedReal(t, "PostgreSQL")
	s, err := Start()
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	Exec(t, s.URL, "CREATE TABLE kept (n int)")
	s.Stop()
	if run(s.URL) == nil {
		t.Fatal("a stopped server took a connection")
	}
	if err := s.Restart(); err != nil {
		t.Fatal(err)
	}
	Exec(t, s.URL, "SELECT n FROM kept")
}
