package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/seal"
	"github.com/auditfeed/auditfeed/schemas"
)

// Open takes the topic, and folds all that it holds into state. If the error is
// not a refusal, Open may be called again. If it wraps kafka.ErrFenced, this
// Writer has lost the topic for good.
func (w *Writer) Open(ctx context.Context, state State) (*Session, error) {
	s, err := w.open(ctx, state, false)
	return s, final(err)
}

// Inspect returns what would make Open refuse, and writes nothing. It leaves
// state as the fold of the topic.
func (w *Writer) Inspect(ctx context.Context, state State) ([]Obstacle, error) {
	topic, err := w.cfg.Kafka.Describe(ctx, w.cfg.Topic.Name)
	if err != nil {
		return nil, err
	}
	s, err := w.survey(ctx, topic, state)
	if err != nil {
		return nil, err
	}
	return s.obstacles(), s.refuse(true)
}

// Reset is Open past any obstacles. It keeps all that can still be known, begins
// a new generation, and publishes a notice that says why.
func (w *Writer) Reset(ctx context.Context, state State) (*Session, error) {
	s, err := w.open(ctx, state, true)
	return s, final(err)
}

// final makes a refusal of being fenced, since no retry may follow it.
func final(err error) error {
	if errors.Is(err, kafka.ErrFenced) && !refusal.Is(err) {
		return refusal.State(err, "this one stops, so that nothing is published twice")
	}
	return err
}

func (w *Writer) open(ctx context.Context, state State, resetting bool) (*Session, error) {
	topic, err := w.cfg.Kafka.Ensure(ctx, w.cfg.Topic)
	if err != nil {
		return nil, err
	}
	if topic.Compacted() {
		return nil, refusal.Setting(fmt.Errorf("topic %s is compacted, so it would keep only the last event of each key", topic.Name), "set its cleanup.policy to delete")
	}
	newEncoder := schemas.NewEncoder
	if w.cfg.Registry != nil {
		id, err := w.cfg.Registry.Ensure(ctx, topic.Name, w.cfg.RegistryReadOnly)
		if err != nil {
			return nil, err
		}
		newEncoder = func() *schemas.Encoder { return schemas.NewRegistryEncoder(id) }
	}
	// Read before taking an epoch, so that a process that must refuse does not
	// first fence one that works.
	sv, err := w.survey(ctx, topic, state)
	if err != nil {
		return nil, err
	}
	if err := sv.refuse(resetting); err != nil {
		return nil, err
	}
	producer, err := w.cfg.Kafka.InitProducer(ctx, w.cfg.TransactionalID, w.held)
	if err != nil {
		return nil, err
	}
	w.held = producer
	appenders := make([]*kafka.Appender, len(sv.trails))
	err = sv.eachTrail(ctx, func(ctx context.Context, t *trail) (err error) {
		appenders[t.Index], err = sv.fence(ctx, t, newEncoder())
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := sv.refuse(resetting); err != nil {
		return nil, err
	}
	s := w.newSession(ctx, sv, appenders, newEncoder())
	if err := s.begin(ctx, sv, resetting); err != nil {
		s.stop(err)
		return nil, err
	}
	return s, nil
}

// fence shuts every earlier writer out of a partition, and folds whatever they
// wrote until then.
func (s *survey) fence(ctx context.Context, t *trail, enc *schemas.Encoder) (*kafka.Appender, error) {
	// A new epoch fences only its own producer id, and the id changes when the
	// transactional id expires or its epochs run out.
	for id, unfenced := range t.writers {
		if unfenced && id != s.held.ID {
			if _, _, err := s.opening(ctx, t, enc, kafka.Producer{ID: id, Epoch: kafka.LastEpoch}); err != nil {
				return nil, err
			}
			t.writers[id] = false
		}
	}
	appender, offset, err := s.opening(ctx, t, enc, s.held)
	if err != nil {
		return nil, err
	}
	if offset < t.next {
		return nil, fmt.Errorf("%s went back to offset %d while it was being opened", t.Partition, offset)
	}
	if err := s.read(ctx, t, offset+1); err != nil {
		return nil, err
	}
	for id, unfenced := range t.writers {
		if unfenced && id != s.held.ID {
			return nil, fmt.Errorf("producer %d wrote to %s while it was being opened", id, t.Partition)
		}
	}
	return appender, nil
}

// opening writes a producer's first record to a partition. It has no seal,
// because the head of the chain is known only after it.
func (s *survey) opening(ctx context.Context, t *trail, enc *schemas.Encoder, p kafka.Producer) (*kafka.Appender, int64, error) {
	e := &schemas.Event{Kind: schemas.KindHeartbeat, Heartbeat: &schemas.Heartbeat{
		Opening: true, SourceHealthy: true, ProducerID: p.ID, ProducerEpoch: int64(p.Epoch),
	}}
	s.mu.Lock()
	s.ledger.stamp(e, s.now())
	s.mu.Unlock()
	if e.Generation == "" {
		e.Generation = s.generation
	}
	value, err := enc.Encode(e)
	if err != nil {
		return nil, 0, err
	}
	appender := s.cfg.Kafka.Appender(t.Partition, p)
	offset, err := appender.Append(ctx, []kafka.Record{{
		Time: e.PublishedAt, Key: []byte(e.EventKey), Value: value, Headers: s.heartbeatHeaders(seal.Opening, s.topic),
	}})
	return appender, offset, err
}

// heartbeatHeaders include the schema where no registry has it and there is room.
func (w *Writer) heartbeatHeaders(kind string, topic kafka.Topic) []kafka.Header {
	headers := []kafka.Header{{Key: seal.HeartbeatHeader, Value: []byte(kind)}}
	if schema := schemas.Canonical(); w.cfg.Registry == nil && topic.MaxBatch() > 4*len(schema) {
		headers = append(headers, kafka.Header{Key: seal.SchemaHeader, Value: schema})
	}
	return headers
}

// begin seals the feed's marks into every partition, reports what recovery
// found, and saves a checkpoint.
func (s *Session) begin(ctx context.Context, sv *survey, resetting bool) error {
	s.mu.Lock()
	l := s.ledger
	if resetting || l.mark(markGeneration) == "" {
		l.merge(l.revise(markGeneration, s.generation))
	}
	routed, _ := strconv.Atoi(l.mark(MarkPartitions))
	if routed < 1 || routed > len(s.lanes) {
		routed = len(s.lanes)
		l.merge(l.revise(MarkPartitions, strconv.Itoa(routed)))
	}
	s.router = kafka.NewRouter(routed)
	var err error
	if resetting {
		// Before the heartbeats that let later recoveries past the damage.
		err = s.put(ctx, s.notice(schemas.NoticeReset, describeReset(sv.obstacles())), nil)
		err = errors.Join(err, s.await(ctx, s.cutAll()))
	}
	for _, lane := range s.lanes {
		if err == nil {
			err = s.heartbeat(ctx, lane, schemas.Heartbeat{AfterReset: resetting})
		}
	}
	if err == nil {
		// No event may be routed before every partition says how.
		err = s.await(ctx, s.cutAll())
	}
	s.mu.Unlock()

	for _, t := range sv.trails {
		if err == nil {
			err = s.reportForeign(ctx, t)
		}
	}
	if err != nil {
		return err
	}
	if err := s.checkpoint(ctx); err != nil {
		return err
	}
	s.generation = NewGeneration() // in case the topic and its checkpoint vanish
	s.wg.Go(s.tend)
	s.wg.Go(s.keepCheckpoints)
	return nil
}

func describeReset(obstacles []Obstacle) string {
	parts := []string{"An operator reset the feed"}
	for _, o := range obstacles {
		parts = append(parts, o.Cause)
	}
	return strings.Join(parts, "; ") + "."
}

func (s *Session) notice(noticeType, detail string) *schemas.Event {
	return &schemas.Event{Kind: schemas.KindNotice, EventKey: s.cfg.Feed, Notice: &schemas.Notice{NoticeType: noticeType, Detail: detail}}
}

// reportForeign publishes one notice for a partition's foreign records that no
// earlier notice covers.
func (s *Session) reportForeign(ctx context.Context, t *trail) error {
	name := markForeign + strconv.Itoa(t.Index)
	reported, err := strconv.ParseInt(s.Mark(name), 10, 64)
	if err != nil {
		reported = -1
	}
	runs := slices.DeleteFunc(t.foreign, func(run [2]int64) bool { return run[1] <= reported })
	if len(runs) == 0 {
		return nil
	}
	first, last := max(runs[0][0], reported+1), runs[len(runs)-1][1]
	detail := fmt.Sprintf("Records that the feed did not write were skipped in %s, from offset %d to %d.", t.Partition, first, last)
	s.cfg.Log.Warn("foreign records were skipped", "partition", t.Index, "first_offset", first, "last_offset", last)
	return s.SetMark(ctx, name, strconv.FormatInt(last, 10), s.notice(schemas.NoticeForeignRecord, detail))
}
