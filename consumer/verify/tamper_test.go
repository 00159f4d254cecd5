package verify_test

import (
	"bytes"
	"maps"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditfeed/auditfeed/consumer/verify"
	"github.com/auditfeed/auditfeed/internal/seal"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/testenv/broker"
)

// A scene is a copy of an honest feed, and a random place in it.
type scene struct {
	*rig
	log     log
	p       int
	records []*kgo.Record // of partition p; a tampering leaves its result here
	b       int           // the index of a batch of edits that is not the last
	batch   span
	next    span // the batch after it
	i       int  // the index of a record in batch
}

func (r *rig) scene(honest log) *scene {
	s := &scene{rig: r, log: honest.clone(), p: r.rand.IntN(partitions)}
	s.records = s.log[s.p]
	all := batches(s.records)
	for s.batch.to-s.batch.from < 2 {
		s.b = r.rand.IntN(len(all) - 1)
		s.batch, s.next = all[s.b], all[s.b+1]
	}
	s.i = s.batch.from + r.rand.IntN(s.batch.to-s.batch.from)
	return s
}

func (s *scene) flip(b []byte) []byte {
	b = bytes.Clone(b)
	b[s.rand.IntN(len(b))] ^= 1 << s.rand.IntN(8)
	return b
}

func (s *scene) insert(at int, records ...*kgo.Record) int {
	s.records = slices.Insert(s.records, at, log{0: records}.clone()[0]...)
	return at
}

func (s *scene) forged(headers ...kgo.RecordHeader) *kgo.Record {
	r := &kgo.Record{Key: s.records[s.i].Key, Value: s.records[s.i].Value, Headers: headers}
	rewrite(r, blame)
	return r
}

func (s *scene) sealHeader() *kgo.RecordHeader { return &s.records[s.batch.to-1].Headers[0] }

// A tampering returns an offset that a violation must come within one record of.
type tampering struct {
	kind  string // of one of the violations; empty if the place decides
	apply func(s *scene) int
}

// tamperings need no private key of the feed's, and seals alone expose them.
var tamperings = map[string]tampering{
	"a value is changed": {verify.Changed, func(s *scene) int { rewrite(s.records[s.i], blame); return s.i }},
	"a bit is flipped":   {verify.Changed, func(s *scene) int { s.records[s.i].Value = s.flip(s.records[s.i].Value); return s.i }},
	"a key is changed":   {verify.Changed, func(s *scene) int { s.records[s.i].Key = s.flip(s.records[s.i].Key); return s.i }},
	"a seal is changed":  {"", func(s *scene) int { s.sealHeader().Value = s.flip(s.sealHeader().Value); return s.i }},
	"a seal is removed":  {verify.Inserted, func(s *scene) int { s.records[s.batch.to-1].Headers = nil; return s.i }},
	"a record is removed": {"", func(s *scene) int {
		s.records = slices.Delete(s.records, s.i, s.i+1)
		return s.i
	}},
	"a batch is removed": {verify.Removed, func(s *scene) int {
		s.records = slices.Delete(s.records, s.batch.from, s.batch.to)
		return s.batch.from
	}},
	"the start is removed": {verify.Removed, func(s *scene) int { s.records = s.records[s.batch.to:]; return 0 }},
	"a record is inserted": {verify.Inserted, func(s *scene) int { return s.insert(s.i, s.forged()) }},
	"a record is appended": {verify.Inserted, func(s *scene) int { return s.insert(len(s.records), s.forged()) }},
	"an event poses as an opening heartbeat": {verify.Inserted, func(s *scene) int {
		return s.insert(s.batch.from, s.forged(kgo.RecordHeader{Key: seal.HeartbeatHeader, Value: []byte(seal.Opening)}))
	}},
	"an event is hidden behind the heartbeat header": {verify.Misplaced, func(s *scene) int {
		r := s.records[s.i]
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: seal.HeartbeatHeader, Value: []byte(seal.Sealed)})
		return s.i
	}},
	"another partition's batch is inserted": {verify.Inserted, func(s *scene) int {
		other := s.log[(s.p+1)%partitions]
		b := batches(other)[s.b]
		return s.insert(s.batch.from, other[b.from:b.to]...)
	}},
	"a record is repeated": {"", func(s *scene) int { return s.insert(s.i, s.records[s.i]) }},
	"a batch is repeated": {verify.Repeated, func(s *scene) int {
		return s.insert(s.next.to, s.records[s.batch.from:s.batch.to]...)
	}},
	"two records are swapped": {"", func(s *scene) int {
		i := min(s.i, s.batch.to-2)
		s.records[i], s.records[i+1] = s.records[i+1], s.records[i]
		return i
	}},
	"two batches are swapped": {verify.Reordered, func(s *scene) int {
		s.records = slices.Concat(s.records[:s.batch.from], s.records[s.batch.to:s.next.to], s.records[s.batch.from:s.batch.to], s.records[s.next.to:])
		return s.batch.from
	}},
	"the rest is signed again with another key": {verify.UnknownKey, func(s *scene) int {
		rewrite(s.records[s.i], blame)
		reseal(s.records, s.b, newKey())
		return s.i
	}},
	"all is signed again with another key": {verify.UnknownKey, func(s *scene) int { reseal(s.records, 0, newKey()); return s.i }},
	"the rest is sealed again, unsigned": {verify.Unsigned, func(s *scene) int {
		rewrite(s.records[s.i], blame)
		reseal(s.records, s.b, nil)
		return s.i
	}},
	"all is sealed again, unsigned": {verify.Unsigned, func(s *scene) int { reseal(s.records, 0, nil); return s.i }},
	"the rest is sealed again under the old signatures": {verify.Changed, func(s *scene) int {
		rewrite(s.records[s.i], blame)
		other := newKey()
		reseal(s.records, s.b, other)
		for _, b := range batches(s.records) {
			h := &s.records[b.to-1].Headers[len(s.records[b.to-1].Headers)-1]
			h.Value = bytes.Replace(h.Value, []byte(seal.KeyID(seal.Public(other))), []byte(seal.KeyID(seal.Public(s.key))), 1)
		}
		return s.i
	}},
}

// faults are what only the key's holder can seal: by malice, or by a bug.
var faults = map[string]tampering{
	"a seq is skipped":  {verify.Sequence, func(s *scene) int { return s.publish(func(e *schemas.Event) { e.Seq++ }) }},
	"a seq is repeated": {verify.Sequence, func(s *scene) int { return s.publish(func(e *schemas.Event) { e.Seq-- }) }},
	"an edit is published twice": {verify.Repeated, func(s *scene) int {
		s.i = len(s.records) - 1
		return s.publish(func(e *schemas.Event) { e.Edit.EditNum = 1 })
	}},
	"the key is not the event's": {verify.Misplaced, func(s *scene) int {
		s.records[s.i].Key = []byte("other")
		return s.publish(func(*schemas.Event) {})
	}},
	"an event is in the wrong partition": {verify.Misplaced, func(s *scene) int {
		other := s.log[(s.p+1)%partitions]
		s.records[s.i].Key = other[len(other)-1].Key
		return s.publish(func(e *schemas.Event) { e.EventKey, e.Seq = string(s.records[s.i].Key), 1 })
	}},
	"a sealed record is no event": {verify.Unreadable, func(s *scene) int {
		s.records[s.i].Value = s.records[s.i].Value[:30]
		reseal(s.records, s.b, s.key)
		return s.i
	}},
}

func (s *scene) publish(change func(*schemas.Event)) int {
	rewrite(s.records[s.i], change)
	reseal(s.records, s.b, s.key)
	return s.i
}

// tamper returns the topic that holds the result, and the tampering's offset.
func (s *scene) tamper(how tampering) (topic string, at int64) {
	at = int64(how.apply(s))
	s.log[s.p] = s.records
	return s.log.store(s.t, broker.Feed(), partitions), at
}

// twoLives is a signed feed with a restart in the middle.
func twoLives(t *testing.T) *rig { return newRig(t).open().write(3).close().open().write(3).close() }

func TestEveryTamperingIsCaughtAndPlaced(t *testing.T) {
	t.Parallel()
	r := twoLives(t)
	honest, all := r.records(), maps.Clone(tamperings)
	maps.Copy(all, faults)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		for range 4 {
			s := r.scene(honest)
			topic, at := s.tamper(all[name])
			result := run(t, r.config(topic), verify.Options{})
			placed := false
			for _, f := range result.Violations {
				if f.Topic != topic || f.Partition != s.p {
					t.Errorf("%s in partition %d, and there is also: %s", name, s.p, f)
				}
				placed = placed || f.First-1 <= at && at <= f.Last+1
			}
			if kind := all[name].kind; result.OK || !placed || kind != "" && !slices.Contains(kinds(result.Violations), kind) {
				t.Errorf("%s at partition %d offset %d:\n%s", name, s.p, at, result.Text())
			}
		}
	}
}

func TestOneChangedRecordIsOneViolation(t *testing.T) {
	t.Parallel()
	r := twoLives(t)
	s := r.scene(r.records())
	topic, _ := s.tamper(tamperings["a value is changed"])
	found := expect(t, r.config(topic), verify.Options{Checkpoints: r.store}, verify.Changed).Violations
	if want := (verify.Offsets{Partition: s.p, First: int64(s.batch.from), Last: int64(s.batch.to - 1)}); len(found) != 1 || *found[0].Offsets != want {
		t.Errorf("got %v, want %+v", found, want)
	}
}

func TestAReceiptOrTheCheckpointExposesWhatSealsCannot(t *testing.T) {
	t.Parallel()
	r := twoLives(t)
	honest := r.records()
	receipt := must(verify.ParseReceipt([]byte(expect(t, r.config(), verify.Options{}).Text())))
	for _, how := range []tampering{
		{verify.Cut, func(s *scene) int { s.records = s.records[:s.batch.to]; return 0 }},
		{verify.Rewritten, func(s *scene) int { return s.publish(blame) }},
	} {
		for range 3 {
			topic, _ := r.scene(honest).tamper(how)
			expect(t, r.config(topic), verify.Options{})
			expect(t, r.config(topic), verify.Options{Checkpoints: r.store}, how.kind)
			expect(t, r.config(topic), verify.Options{Receipts: []*verify.Receipt{receipt}}, how.kind)
		}
	}
	for _, opts := range []verify.Options{{Checkpoints: r.store}, {Receipts: []*verify.Receipt{receipt}}} {
		expect(t, r.copied(log{}), opts, verify.Cut)
		expect(t, r.config(broker.Feed()), opts, verify.Missing)
	}
	r.open().write(1).close()
	expect(t, r.config(), verify.Options{Receipts: []*verify.Receipt{receipt}})
}

func TestTheOtherPartitionsExposeOneThatIsEmptyOrMissing(t *testing.T) {
	t.Parallel()
	r := twoLives(t)
	l := r.records()
	l[partitions-1] = l[partitions-1][:1] // its first opening heartbeat
	expect(t, r.copied(l), verify.Options{}, verify.Missing)
	delete(l, partitions-1)
	expect(t, r.copied(l), verify.Options{}, verify.Missing)
	expect(t, r.config(l.store(t, broker.Feed(), partitions-1)), verify.Options{}, verify.Missing)

	// A producer that died while it began has sealed some partitions, and only opened the rest.
	l = r.records()
	expect(t, r.copied(log{0: l[0][:2], 1: l[1][:1], 2: l[2][:1]}), verify.Options{})
}

func TestAMirrorPassesUnderItsOwnName(t *testing.T) {
	t.Parallel()
	r := twoLives(t)
	receipt := expect(t, r.config(), verify.Options{}).Receipt
	r.records().store(t, "east."+r.topic(), partitions)
	cfg := r.config()
	cfg.Feed = "east." + r.name
	expect(t, cfg, verify.Options{Receipts: []*verify.Receipt{receipt}})
}
