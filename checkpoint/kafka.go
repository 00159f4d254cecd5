package checkpoint

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"strings"
	"sync"
)

// Log is one partition of a compacted topic.
type Log interface {
	// Append returns once the record is durable.
	Append(ctx context.Context, key, value []byte) error
	// Bounds returns the first offset, and the one after the last.
	Bounds(ctx context.Context) (start, end int64, err error)
	// Read calls each, in order, for the records from offset from up to to. each
	// may keep what it is given.
	Read(ctx context.Context, from, to int64, each func(key, value []byte)) error
}

// NewKafka returns a Store that cuts a checkpoint of any size into records of at
// most partSize bytes, beside a key and a header of 28 bytes.
//
// Each part names its checkpoint, its place and how many parts there are, so a
// checkpoint counts only when all are there. The keys are <name>/<slot>/<place>.
// Saves alternate between two slots: compaction keeps the last whole checkpoint
// while the next is half written, and nothing needs deleting.
func NewKafka(log Log, partSize int) Store {
	return &kafkaStore{log: log, partSize: partSize, inUse: map[string]string{}}
}

type kafkaStore struct {
	log      Log
	partSize int

	mu    sync.Mutex
	inUse map[string]string // by name, the slot of the last whole checkpoint
}

type partHeader struct {
	Magic        [4]byte
	Checkpoint   [16]byte
	Place, Parts uint32
}

var partMagic = [4]byte{'A', 'F', 'P', 1}

func (s *kafkaStore) Save(ctx context.Context, name string, data []byte) error {
	slot, err := s.freeSlot(ctx, name)
	if err != nil {
		return err
	}

	h := partHeader{Magic: partMagic, Parts: uint32(max(1, (len(data)+s.partSize-1)/s.partSize))}
	_, _ = rand.Read(h.Checkpoint[:])
	for ; h.Place < h.Parts; h.Place++ {
		n := min(len(data), s.partSize)
		value, _ := binary.Append(nil, binary.BigEndian, h)
		if err := s.log.Append(ctx, fmt.Appendf(nil, "%s/%s/%d", name, slot, h.Place), append(value, data[:n]...)); err != nil {
			return fmt.Errorf("save checkpoint %s: %w", name, err)
		}
		data = data[n:]
	}
	s.setSlotInUse(name, slot)
	return nil
}

// freeSlot returns the slot that does not hold the last whole checkpoint. Which
// that is stays unknown until the save works, since a failed one may yet be whole.
func (s *kafkaStore) freeSlot(ctx context.Context, name string) (string, error) {
	s.mu.Lock()
	inUse, known := s.inUse[name]
	delete(s.inUse, name)
	s.mu.Unlock()
	if !known {
		last, err := s.findLastWhole(ctx, name)
		if err != nil {
			return "", err
		}
		inUse = last.slot
	}
	if inUse == "a" {
		return "b", nil
	}
	return "a", nil
}

func (s *kafkaStore) setSlotInUse(name, slot string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inUse[name] = slot
}

func (s *kafkaStore) Load(ctx context.Context, name string) ([]byte, error) {
	last, err := s.findLastWhole(ctx, name)
	if err != nil {
		return nil, err
	}
	s.setSlotInUse(name, last.slot)
	if last.whole == nil {
		return nil, nil
	}
	return bytes.Join(last.whole, nil), nil
}

// findLastWhole looks at ever longer tails of the log, so its cost does not depend on how
// far compaction lags.
func (s *kafkaStore) findLastWhole(ctx context.Context, name string) (a assembler, err error) {
	start, end, err := s.log.Bounds(ctx)
	for from, tail := end, int64(8); err == nil && from > start && a.whole == nil; tail *= 4 {
		from = max(start, end-tail)
		a = assembler{prefix: name + "/", partial: map[[16]byte][][]byte{}}
		err = s.log.Read(ctx, from, end, a.add)
	}
	if err != nil {
		return a, fmt.Errorf("load checkpoint %s: %w", name, err)
	}
	return a, nil
}

// assembler keeps the last whole checkpoint of one name.
type assembler struct {
	prefix  string
	partial map[[16]byte][][]byte
	whole   [][]byte
	slot    string
}

func (a *assembler) add(key, value []byte) {
	rest, ours := strings.CutPrefix(string(key), a.prefix)
	var h partHeader
	n, err := binary.Decode(value, binary.BigEndian, &h)
	parts := a.partial[h.Checkpoint]
	// A part out of place is a resent one, or follows one that is gone.
	if !ours || err != nil || h.Magic != partMagic || int64(h.Place) != int64(len(parts)) {
		return
	}
	parts = append(parts, value[n:])
	a.partial[h.Checkpoint] = parts
	if h.Place+1 == h.Parts {
		delete(a.partial, h.Checkpoint)
		a.whole = parts
		a.slot, _, _ = strings.Cut(rest, "/")
	}
}
