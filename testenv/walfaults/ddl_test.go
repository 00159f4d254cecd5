package walfaults_test

import (
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/check"
	"github.com/auditfeed/auditfeed/testenv/pg"
)

// awaitColumn waits for a DDL event that describes a column, and returns the description.
func (s *site) awaitColumn(name string) (column schemas.Column) {
	s.Helper()
	testenv.Eventually(s, func() error {
		for _, e := range check.Topic(s, s.feed+".ddl") {
			if e.DDL != nil && e.DDL.NewDefinition != nil && e.DDL.NewDefinition.ColumnName == name {
				column = *e.DDL.NewDefinition
				return nil
			}
		}
		return fmt.Errorf("no event describes the column %s", name)
	})
	return column
}

func TestALockedTableHoldsUpNoOtherTablesDDL(t *testing.T) {
	s := newSite(t)
	s.exec("CREATE TABLE orders (id int)", "CREATE TABLE plain (id serial, note text DEFAULT 'none')",
		"CREATE TABLE derived (n int, twice int GENERATED ALWAYS AS (2 * n) STORED)")
	s.runOnce()
	published := len(check.Topic(t, s.feed+".ddl"))
	s.exec("ALTER TABLE derived ADD waited text")
	defer s.wh.Lock("plain")()
	unlock := s.wh.Lock("derived")
	p := s.start()
	s.exec("ALTER TABLE orders ADD total numeric DEFAULT 0")
	s.awaitColumn("total")
	s.awaitProblemIn(p, "ddl", "derived")

	unlock()
	s.awaitColumn("waited")
	s.awaitProblemIn(p, "ddl", "")
	if added := len(check.Topic(t, s.feed+".ddl")) - published; added != 2 {
		t.Errorf("two new columns made %d events", added)
	}
}

func TestACommentThatIsNotUTF8DoesNotStopDDL(t *testing.T) {
	s := newSite(t)
	database := path.Base(strings.Split(s.source, "?")[0])
	s.exec("CREATE DATABASE " + database + "_ascii TEMPLATE template0 ENCODING 'SQL_ASCII' LOCALE 'C'")
	t.Cleanup(func() { s.exec("DROP DATABASE " + database + "_ascii WITH (FORCE)") })
	s.source = strings.Replace(s.source, database, database+"_ascii", 1)
	pg.Exec(t, s.source, "CREATE TABLE orders (id int)")
	s.runOnce()
	pg.Exec(t, s.source, "ALTER TABLE orders ADD place text", `COMMENT ON COLUMN orders.place IS E'caf\xe9'`)
	s.runOnce()
	if comment := s.awaitColumn("place").ColumnComment; comment == nil || *comment != `"caf\xe9"` {
		t.Errorf("the comment is %v, want it quoted, with an escape", comment)
	}
	published := len(check.Topic(t, s.feed+".ddl"))
	s.runOnce()
	if now := len(check.Topic(t, s.feed+".ddl")); now != published {
		t.Errorf("the next run published %d events more, as if the comment had changed", now-published)
	}
}
