// Package walfaults_test runs the binary on real PostgreSQL and Kafka while one thing
// at a time goes wrong in the warehouse. testenv/faults mixes such faults at random.
package walfaults_test

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/internal/demo/sigma"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/broker"
	"github.com/auditfeed/auditfeed/testenv/check"
	"github.com/auditfeed/auditfeed/testenv/cli"
	"github.com/auditfeed/auditfeed/testenv/editors"
	"github.com/auditfeed/auditfeed/testenv/pg"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// site is one warehouse and one signed feed.
type site struct {
	*testing.T
	wh        *editors.Warehouse
	source    string // the URL that auditfeed reads by
	settings  string // more of the configuration file
	feed, key string
}

func newSite(t *testing.T) *site {
	testenv.NeedReal(t, "PostgreSQL")
	t.Parallel()
	s := &site{T: t, wh: editors.New(t, sigma.Options{}), feed: broker.Feed(), key: filepath.Join(t.TempDir(), "key")}
	s.source = s.wh.URL
	cli.Run(t, 0, "keygen", "--out", s.key)
	return s
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) exec(statements ...string) {
	s.Helper()
	pg.Exec(s, s.wh.URL, statements...)
}

func (s *site) args(verb string, flags ...string) []string {
	config := fmt.Sprintf("kafka: {partitions: 2}\npoll: 50ms\nsource: %s\nsign_key: %s\n%s", s.source, s.key, s.settings)
	return slices.Concat([]string{verb, "--config", cli.File(s, "auditfeed.yaml", config), "--brokers", broker.Addrs(s)[0], "--feed", s.feed}, flags)
}

func (s *site) runOnce() {
	s.Helper()
	cli.Run(s, 0, s.args("run", "--once", "--no-election")...)
}

func (s *site) start() *testenv.Process {
	return cli.Start(s, s.args("run", "--no-election", "--http", "127.0.0.1:0")...)
}

func (s *site) edit(table *editors.InputTable, n int) {
	s.Helper()
	s.must(table.Append(s.Context(), n, 0))
}

func (s *site) events(table *editors.InputTable) []*schemas.Event {
	events, _ := check.OfTable(check.Topic(s, s.feed+".edits"), table.DSID)
	return events
}

// awaitComplete waits until the feed has all that there is to say of an unmasked table.
func (s *site) awaitComplete(table *editors.InputTable) {
	s.Helper()
	testenv.Eventually(s, func() error {
		events := s.events(table)
		rows := table.Rows()
		s.must(errors.Join(check.Truthful(events, rows), check.Numbered(events), check.Ordered(events)))
		return check.Complete(events, rows)
	})
}

// wantFeed compares a table's events, from the first after edit 10, with a sketch
// such as "replaced:7 11".
func (s *site) wantFeed(table *editors.InputTable, want string) {
	s.Helper()
	var words []string
	for _, e := range s.events(table) {
		n, isRow := check.RowNumber(e)
		switch {
		case e.Edit != nil:
			words = append(words, fmt.Sprint(n))
		case isRow:
			words = append(words, fmt.Sprint("replaced:", n))
		case e.Notice.FirstEditNum != nil:
			words = append(words, fmt.Sprintf("%s:%d-%d", e.Notice.NoticeType, *e.Notice.FirstEditNum, *e.Notice.LastEditNum))
		default:
			words = append(words, e.Notice.NoticeType)
		}
	}
	if got, want := strings.Join(words, " "), strings.TrimSpace("1 2 3 4 5 6 7 8 9 10 "+want); got != want {
		s.Fatalf("the feed has %q, want %q", got, want)
	}
}

func (s *site) verifyAgainstSource(wantCode int) string {
	s.Helper()
	return cli.Run(s, wantCode, s.args("verify", "--public-key", s.key+".pub", "--against-source")...).Stdout
}

var statusURL = regexp.MustCompile(`url=(http://127\.0\.0\.1:\d+)/`)

// awaitProblem waits until a process calls the source of its edits unhealthy, for a
// reason that has some text in it, or healthy if the text is empty.
func (s *site) awaitProblem(p *testenv.Process, text string) {
	s.Helper()
	s.awaitProblemIn(p, "edits", text)
}

func (s *site) awaitProblemIn(p *testenv.Process, stream, text string) {
	s.Helper()
	testenv.Eventually(s, func() error {
		address := statusURL.FindStringSubmatch(p.Output())
		if address == nil {
			return errors.New("it serves no status yet")
		}
		var report struct {
			Sources []struct {
				Stream, Problem string
				Healthy         bool
			}
		}
		s.must(json.Unmarshal([]byte(cli.Run(s, 0, "status", "--json", "--http", address[1]).Stdout), &report))
		for _, source := range report.Sources {
			if strings.HasSuffix(source.Stream, stream) && source.Healthy == (text == "") && strings.Contains(source.Problem, text) {
				return nil
			}
		}
		return fmt.Errorf("the sources are %+v, want the problem %q", report.Sources, text)
	})
}

// readAsNewRole has auditfeed sign in as a role that may read every table, and no more.
func (s *site) readAsNewRole() (role string) {
	role = "reader_" + strings.ToLower(rand.Text())
	password := rand.Text()
	s.exec(fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s'", role, password), "GRANT SELECT ON ALL TABLES IN SCHEMA public TO "+role)
	s.Cleanup(func() { s.exec("DROP OWNED BY "+role, "DROP ROLE "+role) })
	u, err := url.Parse(s.wh.URL)
	s.must(err)
	u.User = url.UserPassword(role, password)
	s.source = u.String()
	return role
}

func (s *site) contains(text string, parts ...string) {
	s.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			s.Errorf("no %q in:\n%.3000s", part, text)
		}
	}
}

// hashEverything masks values and actors under a new key.
func (s *site) hashEverything() {
	s.settings = "mask: {values: hash, actors: hash, key_file: " + s.newMaskKey() + "}"
}

func (s *site) newMaskKey() (path string) { return cli.File(s, "mask.key", rand.Text()+rand.Text()) }

func (s *site) wantNoClearText() {
	s.Helper()
	for _, records := range broker.Records(s, s.feed+".edits") {
		for _, r := range records {
			if text := fmt.Sprintf("%s %s", r.Value, r.Headers); strings.Contains(text, editors.ValuePrefix) || strings.Contains(text, editors.ActorSuffix) {
				s.Fatalf("a masked value or actor is in the record %q", text)
			}
		}
	}
}
