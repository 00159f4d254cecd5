package journal

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/klauspost/compress/s2"

	"github.com/auditfeed/auditfeed/internal/seal"
	"github.com/auditfeed/auditfeed/schemas"
)

// Checkpoint is a topic's fold, and the places that it holds up to. It is stored
// as one line of text and a Snappy block:
//
//	auditfeed.checkpoint v=1 sum=<hex>[ key=<id> sig=<base64>]\n
//	<the JSON of this struct>\n<State>
//
// sum is the SHA-256 of checkpointMagic and the block, and sig signs sum.
type Checkpoint struct {
	Stream     string           `json:"stream"`
	ProducerID int64            `json:"producer_id"`
	Places     []Place          `json:"partitions"`
	Marks      []schemas.Mark   `json:"marks"`
	Seqs       map[string]int64 `json:"seqs"`
	State      []byte           `json:"-"`
	// KeyID is empty if it is unsigned.
	KeyID string `json:"-"`
}

// Place is the end of one partition: the record before Offset carries Head's seal.
type Place struct {
	Offset int64     `json:"offset"`
	Head   seal.Head `json:"head"`
}

const (
	checkpointMagic = "auditfeed.checkpoint v=1"
	maxCheckpoint   = 2<<30 - 1
)

func (c *Checkpoint) marshal(key ed25519.PrivateKey) ([]byte, error) {
	plain, err := json.Marshal(c)
	if err != nil {
		return nil, err
	}
	block := s2.EncodeSnappy(nil, append(append(plain, '\n'), c.State...))
	sum := checkpointSum(block)
	line := fmt.Sprintf("%s sum=%s", checkpointMagic, sum)
	if key != nil {
		line += fmt.Sprintf(" key=%s sig=%s", seal.KeyID(seal.Public(key)), base64.StdEncoding.EncodeToString(ed25519.Sign(key, sum[:])))
	}
	return append([]byte(line+"\n"), block...), nil
}

func checkpointSum(block []byte) (sum seal.Digest) {
	h := sha256.New()
	h.Write([]byte(checkpointMagic))
	h.Write(block)
	h.Sum(sum[:0])
	return sum
}

// ErrUnknownKey is wrapped when a checkpoint is signed by a key that was not given.
var ErrUnknownKey = errors.New("it is signed by a key that was not given")

// ParseCheckpoint checks a stored checkpoint's sum and, unless keys is empty, the
// signature of a signed one.
func ParseCheckpoint(data []byte, keys seal.Keys) (*Checkpoint, error) {
	line, block, _ := bytes.Cut(data, []byte("\n"))
	sum := checkpointSum(block)
	if !bytes.HasPrefix(line, []byte(checkpointMagic+" ")) {
		return nil, errors.New("it is not a checkpoint of version 1")
	}
	signature, ok := strings.CutPrefix(string(line), fmt.Sprintf("%s sum=%s", checkpointMagic, sum))
	if !ok {
		return nil, errors.New("it does not match its checksum")
	}
	c := new(Checkpoint)
	if signature != "" {
		c.KeyID, signature, _ = strings.Cut(strings.TrimPrefix(signature, " key="), " sig=")
		sig, _ := base64.StdEncoding.DecodeString(signature)
		if key, known := keys[c.KeyID]; known && !ed25519.Verify(key, sum[:], sig) {
			return nil, errors.New("its signature is false")
		} else if !known && len(keys) > 0 {
			return nil, fmt.Errorf("%w (%.32q)", ErrUnknownKey, c.KeyID)
		}
	}
	// Snappy cannot expand a block 32-fold, so a short forgery claims no memory.
	if n, err := s2.DecodedLen(block); err != nil || n > maxCheckpoint || n > 32*len(block) {
		return nil, errors.New("it claims an impossible size")
	}
	plain, err := s2.Decode(nil, block)
	if err != nil {
		return nil, err
	}
	header, state, _ := bytes.Cut(plain, []byte("\n"))
	c.State = state
	if err := json.Unmarshal(header, c); err != nil {
		return nil, err
	}
	return c, nil
}

// snapshot returns the ledger as a checkpoint that lacks only its places.
func (l *ledger) snapshot() (*Checkpoint, error) {
	c := &Checkpoint{Stream: l.stream, Marks: l.allMarks(), Seqs: make(map[string]int64, len(l.seqs))}
	for key, seq := range l.seqs {
		c.Seqs[key] = *seq
	}
	var err error
	c.State, err = l.state.Snapshot()
	return c, err
}

// restore replaces the ledger with a checkpoint's.
func (l *ledger) restore(c *Checkpoint) error {
	clear(l.seqs)
	clear(l.marks)
	for key, seq := range c.Seqs {
		l.seqs[key] = &seq
	}
	l.merge(c.Marks)
	if len(c.State) == 0 {
		return l.state.Restore(nil)
	}
	return l.state.Restore(c.State)
}
