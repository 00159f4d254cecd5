// Package verify checks that a feed is as its producer wrote it and, given the
// warehouse, that it holds every row of the WAL. docs/verify.md lists the checks,
// and docs/seals.md says what they prove.
package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/auditfeed/auditfeed/consumer"
	"github.com/auditfeed/auditfeed/internal/feed"
	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/internal/keyed"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/seal"
)

// Options say what a feed is checked against, beside itself. All may be zero.
type Options struct {
	// Checkpoints and Receipts show how far each chain had come.
	Checkpoints Checkpoints
	Receipts    []*Receipt

	// Sources are compared with the feed's edits.
	Sources []Source
	// MaskKey is the contents of the key file that the feed was masked with.
	MaskKey []byte
	// Scope narrows that comparison and Result.Tables. Seals are checked throughout.
	Scope Scope

	Progress Progress
}

// Checkpoints is the reading half of checkpoint.Store.
type Checkpoints interface {
	Load(ctx context.Context, name string) ([]byte, error)
}

// Progress is told, from several goroutines, of records to read and records read.
type Progress interface {
	Expect(n int64)
	Add(n int64)
}

// Scope is one input table or all, and the edits made from From to before Until.
type Scope struct {
	DSID  string    `json:"ds_id,omitempty"`
	From  time.Time `json:"from,omitzero"`
	Until time.Time `json:"until,omitzero"`
}

// holds reports whether a time, which is zero if unknown, is in the period.
func (s *Scope) holds(t time.Time) bool {
	return (s.From.IsZero() || !t.Before(s.From)) && (s.Until.IsZero() || !t.IsZero() && t.Before(s.Until))
}

// A check is one call of Check.
type check struct {
	Options
	feed    *feed.Feed
	maskKey *keyed.Key
	topics  []*topic
	found   findings // those that belong to no walk
}

// A topic is one stream, and a walk for each partition that it has.
type topic struct {
	stream, name string
	witnesses    []*witness
	noCheckpoint error // why none is among the witnesses
	walks        []*walk
}

// atOnce is how many partitions are read side by side.
const atOnce = 8

// Check reads the feed up to its present end. An error means that it could not
// finish; what is wrong with the feed is in the Result.
func Check(ctx context.Context, cfg consumer.Config, opts Options) (*Result, error) {
	f, err := feed.Open(feed.Config(cfg))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	c := &check{Options: opts, feed: f}
	if opts.MaskKey != nil {
		if c.maskKey, err = keyed.New(opts.MaskKey); err != nil {
			return nil, err
		}
	}
	began := time.Now().UTC().Truncate(time.Second)
	if err := c.plan(ctx); err != nil {
		return nil, err
	}
	steps := []step{(*walk).aim, (*walk).run}
	if f.Archive() != nil {
		steps = slices.Insert(steps, 0, (*walk).checkArchive)
	}
	if err := take(ctx, c.walks(), steps...); err != nil {
		return nil, err
	}
	// A producer that is just starting may have reached some partitions only after
	// their ends were taken. They must not be judged empty by the others.
	empty := slices.DeleteFunc(c.walks(), func(w *walk) bool { return w.batches > 0 })
	if err := take(ctx, empty, (*walk).aim, (*walk).run); err != nil {
		return nil, err
	}
	for _, t := range c.topics {
		c.conclude(t)
	}
	tables, err := c.tables(ctx)
	if err != nil {
		return nil, err
	}
	return c.result(began, tables), nil
}

// plan gathers the witnesses first, so that none is ahead of a live feed's ends.
func (c *check) plan(ctx context.Context) error {
	for _, r := range c.Receipts {
		if r.Feed != c.feed.Name() && !strings.HasSuffix(c.feed.Name(), "."+r.Feed) {
			return refusal.Setting(fmt.Errorf("the receipt is of feed %q, not %s", r.Feed, c.feed.Name()), "check --feed and --receipt")
		}
	}
	for _, stream := range feed.EventStreams() {
		t := &topic{stream: stream, name: c.feed.Topic(stream)}
		n, err := c.feed.Records.Partitions(ctx, t.name)
		if err != nil {
			return err
		}
		t.witnesses = append(c.receipted(t), c.checkpointed(ctx, t)...)
		if len(t.witnesses) > 0 {
			if n, err = c.feed.Records.Partitions(ctx, t.name); err != nil {
				return err
			}
		}
		for i := range n {
			t.walks = append(t.walks, c.newWalk(t, kafka.Partition{Topic: t.name, Index: i}))
		}
		c.topics = append(c.topics, t)
	}
	if !slices.ContainsFunc(c.topics, func(t *topic) bool { return len(t.walks)+len(t.witnesses) > 0 }) {
		return refusal.Setting(errors.New("feed "+c.feed.Name()+" has no topics"), "check --feed, and --brokers or --archive")
	}
	return nil
}

func (c *check) walks() (all []*walk) {
	for _, t := range c.topics {
		all = append(all, t.walks...)
	}
	return all
}

type step func(*walk, context.Context) error

// take has all the walks take each step before any takes the next.
func take(ctx context.Context, walks []*walk, steps ...step) error {
	for _, step := range steps {
		g, ctx := errgroup.WithContext(ctx)
		g.SetLimit(atOnce)
		for _, w := range walks {
			g.Go(func() error { return step(w, ctx) })
		}
		if err := g.Wait(); err != nil {
			return err
		}
	}
	return nil
}

// conclude makes the checks that need all of a topic's partitions.
func (c *check) conclude(t *topic) {
	routes := map[string]int{} // by generation
	routed, begun := 0, false
	for _, w := range t.walks {
		for generation, n := range w.routes {
			routes[generation], routed = n, max(routed, n)
		}
		begun = begun || w.events > w.notices
	}
	for _, w := range t.walks {
		w.closeUnsigned(false)
		w.checkRouting(routes)
		// Every partition is opened before the first heartbeat, and sealed before the first event.
		if w.p.Index < routed && w.holes == 0 && w.batches == 0 && w.damage == 0 && (w.end == 0 || begun) {
			w.violation(Missing, 0, max(0, w.end-1), "it holds no sealed batch, and the other partitions show that it did")
		}
	}
	for i := len(t.walks); i < routed; i++ {
		c.found.violations.add(Finding{Kind: Missing, Topic: t.name, Offsets: &Offsets{Partition: i},
			Detail: fmt.Sprintf("the partition does not exist, and the others show that the feed has %d", routed)})
		if c.found.violations.omitted > 0 {
			break
		}
	}
	if c.hear(t); c.feed.Archive() != nil {
		c.concludeArchive(t)
	}
}

func (c *check) result(began time.Time, tables []Table) *Result {
	r := &Result{
		Feed: c.feed.Name(), CheckedAt: began, Scope: c.Scope, Compared: len(c.Sources) > 0, Tables: tables,
		Receipt:    &Receipt{Feed: c.feed.Name(), At: began, Heads: []Head{}},
		Violations: []Finding{}, Notes: []Finding{}, Keys: []Key{}, Topics: []Topic{},
	}
	signed := map[string]int64{}
	for _, t := range c.topics {
		sum := Topic{Name: t.name, Partitions: len(t.walks)}
		for _, w := range t.walks {
			sum.Events, sum.Batches = sum.Events+w.events, sum.Batches+w.batches
			for id, n := range w.signed {
				signed[id] += n
			}
			if w.head.Number > 0 {
				r.Receipt.Heads = append(r.Receipt.Heads, Head{t.stream, w.p.Index, w.headEnd, w.head.Number, w.head.Sum.String()})
			}
			r.take(&w.found)
		}
		r.Topics = append(r.Topics, sum)
	}
	given := seal.NewKeys(c.feed.PublicKeys...)
	for id, n := range signed {
		r.Keys = append(r.Keys, Key{ID: id, Batches: n, Given: given[id] != nil})
	}
	slices.SortFunc(r.Keys, func(a, b Key) int { return strings.Compare(a.ID, b.ID) })
	if len(given) == 0 {
		c.found.notes.add(Finding{Kind: Unsigned, Detail: "no public key was given, so accidents are detected and forgery is not"})
	}
	r.take(&c.found)
	r.OK = len(r.Violations) == 0
	return r
}
