package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/seal"
	"github.com/auditfeed/auditfeed/schemas"
)

// A survey is the reading half of recovery. It rebuilds the ledger from the
// checkpoint and the topic, and finds what stands in the way of writing.
type survey struct {
	*Writer
	topic   kafka.Topic
	decoder *schemas.Decoder
	trails  []*trail
	// lost says what the topic no longer has of the checkpoint's history.
	lost []Obstacle

	// onlyKeys, unless it is nil, saves decoding the records of other keys.
	onlyKeys map[string]bool

	mu     sync.Mutex // guards ledger and each while partitions are read side by side
	ledger *ledger
	each   func(*schemas.Event) // is given every event that is believed
}

// A trail is how far a survey has come in one partition.
type trail struct {
	kafka.Partition
	start, end int64 // the partition's bounds when the survey began
	next       int64
	chain      *seal.Chain

	trimmed, broken *Obstacle
	// foreign are the offsets of the runs of foreign records.
	foreign [][2]int64
	// writers are the producer ids seen here, and whether each is still unfenced.
	writers map[int64]bool
}

// place returns where the partition's next batch goes, and what it must follow.
func (t *trail) place() Place {
	head := t.chain.Head()
	// With every seal trimmed away, the last batch's number is unknown. Readers
	// that saw it would skip a lower one as a repeat; no number exceeds its offset.
	if t.chain.Midway() {
		head.Number = max(head.Number, t.next)
	}
	return Place{t.next, head}
}

// An Obstacle is a reason why a topic cannot be written to as it is.
type Obstacle struct {
	// Cause says what was found, and OnReset what a reset would do about it.
	Cause, OnReset string
	fix            string
}

const resetFix = `"auditfeed reset" says how the feed can go on`

// survey reads a topic to its present end. It writes nothing.
func (w *Writer) survey(ctx context.Context, topic kafka.Topic, state State) (*survey, error) {
	s := &survey{Writer: w, topic: topic, decoder: w.newDecoder(), ledger: newLedger(w.cfg.Feed, w.cfg.Stream, state)}
	s.each = s.ledger.fold
	// The checkpoint first, so that a live writer's cannot be ahead of the bounds.
	c, err := s.load(ctx)
	if err != nil {
		return nil, err
	}
	for i := range topic.Partitions {
		s.trails = append(s.trails, &trail{Partition: kafka.Partition{Topic: topic.Name, Index: i}})
	}
	err = s.eachTrail(ctx, func(ctx context.Context, t *trail) (err error) {
		t.start, t.end, err = w.cfg.Kafka.Bounds(ctx, t.Partition)
		return err
	})
	if err != nil {
		return nil, err
	}
	s.lost, err = s.check(ctx, c)
	if err != nil {
		return nil, err
	}
	if len(s.lost) > 0 {
		c = new(Checkpoint)
	}
	if err := s.readFrom(ctx, c); err != nil {
		return nil, err
	}
	// Anyone can write an unsigned checkpoint. It serves only until signing begins.
	if len(c.Places) > 0 && c.KeyID == "" && s.signed() {
		w.cfg.Log.Warn("the checkpoint is unsigned and the topic is signed; rebuilding it from the topic")
		return s, s.readFrom(ctx, new(Checkpoint))
	}
	return s, nil
}

func (w *Writer) newDecoder() *schemas.Decoder {
	if w.cfg.Registry == nil {
		return new(schemas.Decoder)
	}
	return &schemas.Decoder{Lookup: w.cfg.Registry.Lookup}
}

func (s *survey) signed() bool {
	return slices.ContainsFunc(s.trails, func(t *trail) bool { return t.chain.Head().Signed })
}

func (s *survey) eachTrail(ctx context.Context, do func(context.Context, *trail) error) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(8)
	for _, t := range s.trails {
		g.Go(func() error { return do(ctx, t) })
	}
	return g.Wait()
}

// load returns the checkpoint, or an empty one if there is none to rely on.
func (s *survey) load(ctx context.Context) (*Checkpoint, error) {
	data, err := s.cfg.Store.Load(ctx, s.cfg.Stream)
	if err != nil || data == nil {
		return new(Checkpoint), err
	}
	c, err := ParseCheckpoint(data, s.keys)
	if err == nil && c.Stream != s.cfg.Stream {
		err = fmt.Errorf("it belongs to %q", c.Stream)
	}
	if err != nil {
		s.cfg.Log.Warn("the checkpoint is unusable; rebuilding it from the topic", "cause", err)
		return new(Checkpoint), nil
	}
	return c, nil
}

// check finds the checkpoint's last seals in the topic.
func (s *survey) check(ctx context.Context, c *Checkpoint) (lost []Obstacle, err error) {
	for i, place := range c.Places {
		found := i < len(s.trails) && place.Offset <= s.trails[i].end
		if found && place.Offset > s.trails[i].start {
			found = false
			err := s.cfg.Kafka.Read(ctx, s.trails[i].Partition, place.Offset-1, place.Offset, func(records []kafka.Record, _ kafka.Progress) error {
				found = found || len(records) == 1 && seal.Ends(&records[0], place.Head)
				return nil
			})
			if err != nil {
				return nil, err
			}
		}
		if !found {
			return []Obstacle{{
				Cause: fmt.Sprintf("the checkpoint ends with batch %d at offset %d of partition %d, and topic %s has no such batch: it was deleted, made anew or cut short",
					place.Head.Number, place.Offset-1, i, s.topic.Name),
				OnReset: "the checkpoint is discarded, and all that the sources hold and the topic lacks is published again",
				fix:     "check --brokers, --feed and --checkpoint; if they are right, " + resetFix,
			}}, nil
		}
	}
	return nil, nil
}

// readFrom starts over from a checkpoint, and reads to the partitions' ends.
func (s *survey) readFrom(ctx context.Context, c *Checkpoint) error {
	if err := s.ledger.restore(c); err != nil {
		if len(c.Places) == 0 {
			return err
		}
		s.cfg.Log.Warn("the checkpoint's state is unusable; rebuilding it from the topic", "cause", err)
		return s.readFrom(ctx, new(Checkpoint))
	}
	return s.eachTrail(ctx, func(ctx context.Context, t *trail) error {
		return s.readPartition(ctx, t, c)
	})
}

// readPartition starts one partition over from a checkpoint, and reads to its end.
func (s *survey) readPartition(ctx context.Context, t *trail, c *Checkpoint) error {
	*t = trail{Partition: t.Partition, start: t.start, end: t.end, writers: map[int64]bool{}}
	t.chain = seal.NewChain(s.cfg.Stream, t.Index, seal.Trust{Keys: s.keys, Unsigned: true})
	if t.Index < len(c.Places) {
		t.next = c.Places[t.Index].Offset
		t.chain.ResumeAfter(c.Places[t.Index].Head)
		t.writers[c.ProducerID] = true
	}
	if t.next < t.start {
		t.trimmed = &Obstacle{
			Cause:   fmt.Sprintf("offsets %d to %d of %s were trimmed away, and no usable checkpoint covers them", t.next, t.start-1, t.Partition),
			OnReset: "whatever was published there, and is still in the sources, is published again",
			fix:     "restore the checkpoint, and give the --public-key of the key that signed it; or " + resetFix,
		}
		t.next = t.start
		t.chain.ResumeMidway()
	}
	return s.read(ctx, t, t.end)
}

// read folds a partition up to an offset.
func (s *survey) read(ctx context.Context, t *trail, to int64) error {
	err := s.cfg.Kafka.Read(ctx, t.Partition, t.next, to, func(records []kafka.Record, _ kafka.Progress) error {
		return s.take(ctx, t, t.chain.Add(records))
	})
	if err != nil {
		return err
	}
	t.next = max(t.next, to)
	return s.take(ctx, t, t.chain.Drain())
}

func (s *survey) take(ctx context.Context, t *trail, verdicts []seal.Verdict) error {
	for _, v := range verdicts {
		first, last := v.Offsets()
		switch v.Class {
		case seal.Accepted:
			if v.Broken && t.broken == nil {
				t.broken = &Obstacle{
					Cause:   fmt.Sprintf("the chain of seals is broken at %s offset %d: batch %d does not follow batch %d", t.Partition, first, v.Seal.Number, v.After.Number),
					OnReset: "the break stays on record, and whatever was lost in it, and is still in the sources, is published again",
					fix:     `"auditfeed verify" shows the damage, and ` + resetFix,
				}
			}
			if err := s.fold(ctx, t, v.Records); err != nil {
				return err
			}
			t.saw(v.Records[0].Producer)
		case seal.Fence:
			switch fault, err := seal.CheckOpening(ctx, s.decoder, &v.Records[0]); {
			case err != nil:
				return err
			case fault == "":
				t.saw(v.Records[0].Producer)
			default:
				t.foreign = append(t.foreign, [2]int64{first, last})
			}
		case seal.Trimmed:
			// Only a reset gets past these. To publish them again would be a certain
			// repeat, while forging them takes the right to trim the topic.
			if err := s.fold(ctx, t, v.Records); err != nil {
				return err
			}
		default:
			t.foreign = append(t.foreign, [2]int64{first, last})
		}
	}
	return nil
}

func (t *trail) saw(p kafka.Producer) {
	if _, seen := t.writers[p.ID]; p.ID >= 0 && (!seen || p.Epoch == kafka.LastEpoch) {
		t.writers[p.ID] = p.Epoch != kafka.LastEpoch
	}
}

func (s *survey) fold(ctx context.Context, t *trail, records []kafka.Record) error {
	events := make([]*schemas.Event, 0, len(records))
	for i := range records {
		// A heartbeat may bring the schema that later records need.
		if _, hasSchema := records[i].Header(seal.SchemaHeader); s.onlyKeys != nil && !s.onlyKeys[string(records[i].Key)] && !hasSchema {
			continue
		}
		e, err := seal.Decode(ctx, s.decoder, &records[i])
		if errors.Is(err, schemas.ErrUnknownSchema) || errors.Is(err, schemas.ErrMalformed) {
			return refusal.Setting(fmt.Errorf("read %s offset %d: %w", t.Partition, records[i].Offset, err),
				"use the --registry, and a release no older than the one, that the feed was published with")
		} else if err != nil {
			return err
		}
		events = append(events, e)
		if e.Heartbeat != nil && e.Heartbeat.AfterReset {
			t.broken = nil
			if d := t.chain.Doubt(); d != nil && d.Settled {
				t.chain.DismissDoubt()
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range events {
		s.each(e)
	}
	return nil
}

// obstacles lists all that only a reset, or a missing key, can get past.
func (s *survey) obstacles() []Obstacle {
	all := slices.Clone(s.lost)
	for _, t := range s.trails {
		if d := t.chain.Doubt(); d != nil {
			all = append(all, Obstacle{
				Cause:   fmt.Sprintf("%s is signed from offset %d by key %s, which was not given", t.Partition, d.First, d.KeyID),
				OnReset: "those batches count as foreign, and their events are published again; if the key is yours, give it with --public-key instead",
				fix:     "give that key with --sign-key, or its public key with --public-key if it has been replaced; if it was never yours, " + resetFix,
			})
		}
		for _, o := range []*Obstacle{t.trimmed, t.broken} {
			if o != nil {
				all = append(all, *o)
			}
		}
	}
	return all
}

// refuse returns the reason not to write, if there is one.
func (s *survey) refuse(resetting bool) error {
	if all := s.obstacles(); len(all) > 0 && !resetting {
		return refusal.State(errors.New(all[0].Cause), all[0].fix)
	}
	if s.cfg.Key == nil && s.signed() {
		return refusal.Setting(fmt.Errorf("topic %s is signed, and its readers would skip unsigned events", s.topic.Name), "give --sign-key")
	}
	if n, _ := strconv.Atoi(s.ledger.mark(MarkPartitions)); n > s.topic.Partitions && !resetting {
		return refusal.State(fmt.Errorf("the feed began with %d partitions, and topic %s has %d", n, s.topic.Name, s.topic.Partitions), "add partitions to it")
	}
	return nil
}
