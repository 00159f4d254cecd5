package jobs

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/twmb/avro"
)

// A snapshot is a version byte, then Avro in snapshotSchema. Hashes do not compress.
const snapshotVersion = 1

var snapshotSchema = sync.OnceValue(func() *avro.Schema {
	return avro.MustParse(`{"type": "array", "items": {"type": "record", "name": "Source", "fields": [
		{"name": "name", "type": "string"},
		{"name": "keys", "type": {"type": "array", "items": "string"}},
		{"name": "published", "type": "bytes"},
		{"name": "jobs", "type": "bytes"}]}}`)
})

// maxSources keeps a small damaged snapshot from claiming much memory.
const maxSources = 4096

type storedSource struct {
	Name      string   `avro:"name"`
	Keys      []string `avro:"keys"`
	Published []byte   `avro:"published"` // entries, in order
	Jobs      []byte   `avro:"jobs"`
}

// Snapshot implements producer.State.
func (s *State) Snapshot() ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []storedSource
	for _, name := range slices.Sorted(maps.Keys(s.sources)) {
		part := s.sources[name]
		all = append(all, storedSource{name, part.keys, pack(&part.published), pack(&part.jobs)})
	}
	return snapshotSchema().AppendEncode([]byte{snapshotVersion}, all)
}

// Restore implements producer.State. After an error the state is unchanged.
func (s *State) Restore(snapshot []byte) error {
	restored := NewState()
	if snapshot != nil {
		if err := restored.parse(snapshot); err != nil {
			return fmt.Errorf("restore the jobs state: %w", err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sources = restored.sources
	return nil
}

func (s *State) parse(snapshot []byte) error {
	if len(snapshot) == 0 || snapshot[0] != snapshotVersion {
		return fmt.Errorf("the snapshot is not of version %d", snapshotVersion)
	}
	var all []storedSource
	rest, err := snapshotSchema().Decode(snapshot[1:], &all)
	if err != nil {
		return err
	}
	if len(rest) > 0 || len(all) > maxSources {
		return fmt.Errorf("%d sources are followed by %d bytes", len(all), len(rest))
	}
	for _, stored := range all {
		part := s.forSource(stored.Name)
		for _, key := range stored.Keys {
			part.intern(key)
		}
		if err := errors.Join(unpack(&part.published, stored.Published), unpack(&part.jobs, stored.Jobs)); err != nil {
			return err
		}
		for job := range part.jobs.all() {
			if keyIndex(job) >= len(part.keys) {
				return fmt.Errorf("a job has key %d of %d", keyIndex(job), len(part.keys))
			}
		}
	}
	return nil
}

func pack(s *hashSet) []byte {
	n := 0
	for _, b := range s {
		n += len(b)
	}
	packed := make([]byte, 0, n*len(hashEntry{}))
	for e := range s.all() {
		packed = append(packed, e[:]...)
	}
	return packed
}

func unpack(s *hashSet, packed []byte) error {
	if len(packed)%len(hashEntry{}) != 0 {
		return errors.New("a fingerprint is cut short")
	}
	for e := range slices.Chunk(packed, len(hashEntry{})) {
		s.add(hashEntry(e))
	}
	return nil
}
