package seal_test

import (
	"crypto/ed25519"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/seal"
)

var ours, theirs = key(1), key(2)

func key(n byte) ed25519.PrivateKey { return ed25519.NewKeyFromSeed(slices.Repeat([]byte{n}, 32)) }

type records = []kafka.Record

// batch returns two sealed records after head, and the new head.
func batch(head seal.Head, key ed25519.PrivateKey, value string) (records, seal.Head) {
	b := records{{Key: []byte("k"), Value: []byte(value)}, {Key: []byte("k"), Value: []byte("second")}}
	s := seal.New("f.edits", 0, head, b, key)
	b[1].Headers = []kafka.Header{{Key: seal.Header, Value: []byte(s.String())}}
	return b, s.Head()
}

// judge feeds records to a chain, a few at a time, and sums up its verdicts.
func judge(t *testing.T, c *seal.Chain, all records, step int) string {
	names := map[seal.Class]string{seal.Accepted: "ok", seal.Foreign: "foreign", seal.Trimmed: "trimmed", seal.Untrusted: "untrusted", seal.Fence: "fence"}
	var verdicts []seal.Verdict
	all = slices.Clone(all)
	for i := range all {
		all[i].Offset = int64(i)
	}
	for some := range slices.Chunk(all, step) {
		verdicts = append(verdicts, c.Add(some)...)
	}
	var words []string
	next := int64(0)
	for _, v := range append(verdicts, c.Drain()...) {
		first, last := v.Offsets()
		if first != next {
			t.Errorf("a verdict starts at offset %d, not %d", first, next)
		}
		next = last + 1
		words = append(words, fmt.Sprint(names[v.Class], len(v.Records)))
		if v.Broken {
			words = append(words, "(break)")
		}
	}
	if c.Doubt() != nil {
		words = append(words, "(ask for the key)")
	}
	return strings.Join(words, " ")
}

func TestWhatAReaderMakesOfEachFinding(t *testing.T) {
	b1, h1 := batch(seal.Head{}, ours, "one")
	b2, h2 := batch(h1, ours, "two")
	b3, _ := batch(h2, ours, "three")
	forged2, _ := batch(h1, theirs, "forged")
	unsigned2, _ := batch(h1, nil, "forged")
	old1, oldHead := batch(seal.Head{}, theirs, "one")
	rotated2, _ := batch(oldHead, ours, "two")
	plain1, plainHead := batch(seal.Head{}, nil, "one")
	signed2, _ := batch(plainHead, ours, "two")
	stray := records{{Value: []byte("stray")}}
	fence := records{{Headers: []kafka.Header{{Key: seal.HeartbeatHeader, Value: []byte(seal.Opening)}}}}
	changed2, shifted2, falseSig2 := slices.Clone(b2), slices.Clone(b2), slices.Clone(forged2)
	changed2[0].Value = []byte("tw0")
	shifted2[0].Key, shifted2[0].Value = []byte("kt"), []byte("wo")
	falseSig2[1].Headers = []kafka.Header{{Key: seal.Header, Value: []byte(strings.Replace(string(forged2[1].Headers[0].Value),
		seal.KeyID(seal.Public(theirs)), seal.KeyID(seal.Public(ours)), 1))}}

	keys := seal.NewKeys(seal.Public(ours))
	chain := func(stream string, partition int, trust seal.Trust) func() *seal.Chain {
		return func() *seal.Chain { return seal.NewChain(stream, partition, trust) }
	}
	usual := chain("f.edits", 0, seal.Trust{Keys: keys})
	midway := func() *seal.Chain {
		c := usual()
		c.ResumeMidway()
		return c
	}

	for name, c := range map[string]struct {
		records []records
		chain   func() *seal.Chain
		want    string
	}{
		"honest":                {[]records{fence, b1, b2, fence, b3}, usual, "fence1 ok2 ok2 fence1 ok2"},
		"inserted":              {[]records{b1, stray, b2, stray}, usual, "ok2 foreign1 ok2 foreign1"},
		"repeated":              {[]records{b1, b2, b1, b2, b3}, usual, "ok2 ok2 foreign2 foreign2 ok2"},
		"batch removed":         {[]records{b1, b3}, usual, "ok2 ok2 (break)"},
		"record removed":        {[]records{b1, b2[1:], b3}, usual, "ok2 foreign1 ok2 (break)"},
		"changed":               {[]records{b1, changed2, b3}, usual, "ok2 foreign2 ok2 (break)"},
		"key runs into value":   {[]records{b1, shifted2}, usual, "ok2 foreign2"},
		"false signature":       {[]records{b1, falseSig2, b2}, usual, "ok2 foreign2 ok2"},
		"start removed":         {[]records{b2}, usual, "ok2 (break)"},
		"start trimmed":         {[]records{b2[1:], b3}, midway, "trimmed1 ok2"},
		"forged, then overrun":  {[]records{b1, forged2, b2}, usual, "ok2 untrusted2 ok2"},
		"unknown key at end":    {[]records{b1, forged2}, usual, "ok2 untrusted2 (ask for the key)"},
		"earlier key not given": {[]records{old1, rotated2}, usual, "untrusted2 ok2 (break) (ask for the key)"},
		"unsigned start":        {[]records{plain1, signed2}, usual, "untrusted2 ok2 (break) (ask for the key)"},
		"unsigned, allowed":     {[]records{plain1, signed2}, chain("f.edits", 0, seal.Trust{Keys: keys, Unsigned: true}), "ok2 ok2"},
		"unsigned after signed": {[]records{b1, unsigned2, b2}, chain("f.edits", 0, seal.Trust{Keys: keys, Unsigned: true}), "ok2 foreign2 ok2"},
		"no keys":               {[]records{old1, rotated2}, chain("f.edits", 0, seal.Trust{Anyone: true}), "ok2 ok2"},
		"another partition":     {[]records{b1}, chain("f.edits", 1, seal.Trust{Keys: keys}), "foreign2"},
		"another stream":        {[]records{b1}, chain("east.f.edits", 0, seal.Trust{Keys: keys}), "foreign2"},
		"mirrored":              {[]records{b1}, chain("east.f.edits", 0, seal.Trust{Keys: keys, Mirrored: true}), "ok2"},
	} {
		for _, step := range []int{1, 3, 100} {
			if got := judge(t, c.chain(), slices.Concat(c.records...), step); got != c.want {
				t.Errorf("%s, %d at a time: %s, want %s", name, step, got, c.want)
			}
		}
	}
}

func TestAFloodOfUnsealedRecordsIsNotHeldBack(t *testing.T) {
	b, _ := batch(seal.Head{}, nil, "one")
	chain := seal.NewChain("f.edits", 0, seal.Trust{Anyone: true})
	got := judge(t, chain, append(make(records, 5*seal.MaxRecords), b...), seal.MaxRecords)
	if want := strings.Repeat("foreign2048 ", 5) + "ok2"; got != want {
		t.Errorf("got %s", got)
	}
}

func TestKeysAreNotOverwrittenOrMistakenForEachOther(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	public, err := seal.Generate(path)
	if err != nil {
		t.Fatal(err)
	}
	_, overwrite := seal.Generate(path)
	_, publicAsPrivate := seal.ReadPrivate(path + ".pub")
	_, privateAsPublic := seal.ReadPublic(path)
	_, empty := seal.ReadPublic(os.DevNull)
	for _, err := range []error{overwrite, publicAsPrivate, privateAsPublic, empty} {
		if !refusal.Is(err) {
			t.Errorf("got %v, want a refusal", err)
		}
	}
	if private, err := seal.ReadPrivate(path); err != nil || !public.Equal(seal.Public(private)) {
		t.Errorf("the private key does not fit: %v", err)
	}
}

func FuzzParse(f *testing.F) {
	for _, k := range []ed25519.PrivateKey{nil, ours} {
		b, _ := batch(seal.Head{}, k, "one")
		f.Add(b[1].Headers[0].Value)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if s, err := seal.Parse(text); err == nil && (s.String() != string(text) || s.Count > seal.MaxRecords || strings.ContainsAny(string(text), "\x1b\n")) {
			t.Fatalf("%q is read as %q", text, s.String())
		}
	})
}
