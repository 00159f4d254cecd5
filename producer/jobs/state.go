package jobs

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/auditfeed/auditfeed/schemas"
)

// State is the fold of a jobs topic: which states every source has published,
// and under which key each job went. It implements producer.State, and is safe
// for concurrent use.
type State struct {
	mu      sync.Mutex
	sources map[string]*sourceState
}

type sourceState struct {
	published hashSet // the fingerprint of each job state and notice
	jobs      hashSet // a jobHash, then an index into keys
	keys      []string
	keyIndex  map[string]int
}

// jobHashLen leaves three bytes of an entry for its key. A collision here can
// only put an object under another pipeline's key.
const jobHashLen = 7

// NewState returns the state of an empty topic.
func NewState() *State { return &State{sources: map[string]*sourceState{}} }

// forSource returns a source's part. The caller holds the lock.
func (s *State) forSource(name string) *sourceState {
	part := s.sources[name]
	if part == nil {
		part = &sourceState{keyIndex: map[string]int{}}
		s.sources[strings.Clone(name)] = part
	}
	return part
}

// Fold implements producer.State. It takes a state's fingerprint from the
// event's id, which neither masking nor truncation touches.
func (s *State) Fold(e *schemas.Event) {
	isJob := e.Kind == schemas.KindJob && e.Job != nil
	id := e.EventID
	if e.Notice != nil && e.Notice.NoticeType == schemas.NoticeUnreadable && e.Notice.SubjectID != nil {
		id = *e.Notice.SubjectID
	} else if !isJob {
		return
	}
	full, err := uuid.Parse(id)
	if err != nil || e.SourceName == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	part := s.forSource(*e.SourceName)
	part.published.add(stateID(full).fingerprint())
	if isJob && e.Job.JobLevel == schemas.LevelJob {
		job := jobHash(e.Job)
		i := part.intern(e.EventKey)
		copy(job[jobHashLen:], []byte{byte(i >> 16), byte(i >> 8), byte(i)})
		part.jobs.add(job)
	}
}

// intern returns the index of key in p.keys, and adds it if it is new.
func (p *sourceState) intern(key string) int {
	i, ok := p.keyIndex[key]
	if !ok {
		key = strings.Clone(key)
		i = len(p.keys)
		p.keys = append(p.keys, key)
		p.keyIndex[key] = i
	}
	return i
}

func keyIndex(job hashEntry) int { return int(job[7])<<16 | int(job[8])<<8 | int(job[9]) }

func (s *State) has(sourceName string, id stateID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.forSource(sourceName).published.has(id.fingerprint())
}

// keyOf returns the key that a job was published under, or "". If there were
// several, the answer does not depend on the order in which they were folded.
func (s *State) keyOf(sourceName string, hash hashEntry) (key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	part := s.forSource(sourceName)
	for _, job := range part.jobs.entriesFrom(hash) {
		if !bytes.Equal(job[:jobHashLen], hash[:jobHashLen]) {
			break
		}
		key = max(key, part.keys[keyIndex(job)]) // any pipeline sorts after none
	}
	return key
}

// jobHash identifies the job that j is a state or an object of.
func jobHash(j *schemas.Job) (e hashEntry) {
	sum := sha256.Sum256([]byte(j.JobSystem + "\x00" + j.JobID))
	copy(e[:jobHashLen], sum[:])
	return e
}

// stateID identifies one state of a job or object. As a UUID, it is the event's id.
type stateID [16]byte

func (id stateID) String() string         { return uuid.UUID(id).String() }
func (id stateID) fingerprint() hashEntry { return hashEntry(id[:len(hashEntry{})]) }

// stateIDOf must never change: every state would be published again. It leaves
// out the outcome, which is our own reading; the error message, which masking
// may hide; and an object's pipeline, which is unknown until its job appears.
func stateIDOf(sourceName string, j *schemas.Job) stateID {
	pipeline := j.PipelineID
	if j.JobLevel != schemas.LevelJob {
		pipeline = nil
	}
	var stage *string
	if j.CustomStage != nil {
		stage = new(strconv.FormatBool(*j.CustomStage))
	}
	b := make([]byte, 0, 512)
	for _, text := range []*string{
		&sourceName, &j.JobSystem, &j.JobLevel, &j.JobID, pipeline, j.ObjectName, j.Status,
		j.PipelineSource, j.PipelineDestination, j.LoadMode, stage, j.EventName, j.Stage,
	} {
		if text == nil {
			b = append(b, 0)
		} else {
			b = append(binary.AppendUvarint(b, uint64(len(*text))+1), *text...)
		}
	}
	for _, n := range []*int64{
		millis(j.StartedAt), millis(j.EndedAt), j.DurationMS, j.InputRows, j.OutputRows, j.ErrorRows, j.BillableRows, j.Attempt,
	} {
		if n == nil {
			b = append(b, 0)
		} else {
			b = binary.AppendVarint(append(b, 1), *n)
		}
	}
	sum := sha256.Sum256(b)
	return stateID(sum[:len(stateID{})])
}

func millis(t *time.Time) *int64 {
	if t == nil {
		return nil
	}
	return new(t.UnixMilli())
}
