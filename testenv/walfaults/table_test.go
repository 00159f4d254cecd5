package walfaults_test

import (
	"fmt"
	"testing"

	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/check"
	"github.com/auditfeed/auditfeed/testenv/cli"
)

func TestRowLevelSecurityOnAWALIsRefusedUntilThereIsAPolicy(t *testing.T) {
	s := newSite(t)
	table := s.wh.NewInputTable(10)
	role := s.readAsNewRole()
	s.exec("ALTER TABLE " + table.WAL + " ENABLE ROW LEVEL SECURITY")
	refused := cli.Run(t, 2, s.args("run", "--once", "--no-election")...)
	s.contains(refused.Stderr, "row-level security", table.WAL, "CREATE POLICY")

	s.exec(fmt.Sprintf("CREATE POLICY everything ON %s FOR SELECT TO %s USING (true)", table.WAL, role))
	s.runOnce()
	s.wantFeed(table, "")
}

func TestRowsThatAPolicyHidesWhileRunIsUpAreNotCalledMissing(t *testing.T) {
	s := newSite(t)
	hidden, other := s.wh.NewInputTable(10), s.wh.NewInputTable(10)
	s.readAsNewRole()
	p := s.start()
	s.awaitComplete(hidden)
	s.exec("ALTER TABLE " + hidden.WAL + " ENABLE ROW LEVEL SECURITY")
	s.edit(hidden, 1)
	s.awaitProblem(p, hidden.WAL)
	s.edit(other, 1)
	s.awaitComplete(other)

	s.exec("ALTER TABLE " + hidden.WAL + " DISABLE ROW LEVEL SECURITY")
	s.awaitComplete(hidden)
	s.wantFeed(hidden, "11")
}

func TestTheNextEditFollowsWhenDSIDGoesFromTextToBytes(t *testing.T) {
	s := newSite(t)
	table := s.wh.NewInputTable(10)
	s.settings = fmt.Sprintf("mask: {key_file: %s, actors: hash, rules: [{table: %s, action: hash}]}", s.newMaskKey(), table.DSID)
	alter := "ALTER TABLE " + table.WAL
	s.exec(alter + " ALTER ds_id TYPE text USING encode(ds_id, 'hex')::uuid::text")
	s.start()
	awaitRows := func() { testenv.Eventually(t, func() error { return check.Current(s.events(table), table.Rows()) }) }
	awaitRows()

	s.exec(alter+" ADD new_id bytea", "UPDATE "+table.WAL+" SET new_id = uuid_send(ds_id::uuid)", alter+" DROP ds_id", alter+" RENAME new_id TO ds_id")
	s.edit(table, 1)
	awaitRows()
	s.wantFeed(table, "11")
	if _, others := check.OfTable(check.Topic(t, s.feed+".edits"), table.DSID); len(others) > 0 {
		t.Errorf("%d events have another key, such as %q", len(others), others[0].EventKey)
	}
	s.wantNoClearText()
}
