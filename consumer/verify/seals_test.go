package verify_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/consumer/verify"
	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/internal/seal"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/broker"
)

func TestTheWorkedExampleOfASealIsRight(t *testing.T) {
	page := string(must(os.ReadFile(filepath.Join(testenv.Root(), "docs", "seals.md"))))
	seed := make([]byte, ed25519.SeedSize)
	for i := range seed {
		seed[i] = byte(i)
	}
	key := ed25519.NewKeyFromSeed(seed)
	record := func(key, value string) kafka.Record { return kafka.Record{Key: []byte(key), Value: []byte(value)} }
	first := seal.New("auditfeed.edits", 3, seal.Head{}, []kafka.Record{record("a", "one"), record("b", "two")}, key)
	second := seal.New("auditfeed.edits", 3, first.Head(), []kafka.Record{record("a", "three")}, key)
	for _, want := range []string{hex.EncodeToString(seal.Public(key)), first.String() + "\n" + second.String()} {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %s", want)
		}
	}
	digits := strings.Join(regexp.MustCompile(`(?m)^[0-9a-f]{8,}( [0-9a-f]+)*`).FindAllString(page, -1), "")
	if sha256.Sum256(must(hex.DecodeString(strings.ReplaceAll(digits, " ", "")))) != first.Sum {
		t.Errorf("the page's bytes do not have the digest %s: %s", first.Sum, digits)
	}
}

func TestThePythonCheckerAgrees(t *testing.T) {
	t.Parallel()
	python := filepath.Join(testenv.Need(t, "python"), "bin", "python")
	r, keyFile := newRig(t), filepath.Join(t.TempDir(), "key")
	must(seal.Generate(keyFile))
	r.key = must(seal.ReadPrivate(keyFile))
	honest := r.open().write(3).close().open().write(3).close().records()

	agree := func(name, topic string, wantOK bool) {
		result := run(t, r.config(topic), verify.Options{})
		cmd := exec.Command(python, filepath.Join(testenv.Root(), "examples", "verify", "check_seals.py"),
			"--brokers", strings.Join(broker.Addrs(t), ","), "--stream", r.topic(), "--topic", topic, "--public-key", keyFile+".pub")
		out, err := cmd.CombinedOutput()
		if exit, ok := errors.AsType[*exec.ExitError](err); result.OK != wantOK || wantOK != (err == nil) || ok && exit.ExitCode() != 1 {
			t.Errorf("%s: %v\n%s\n%s", name, err, out, result.Text())
		}
		for _, h := range result.Receipt.Heads {
			want := fmt.Appendf(nil, "%s %d batch=%d sum=%s\n", topic, h.Partition, h.Batch, h.Sum)
			if slices.ContainsFunc(result.Violations, func(f verify.Finding) bool { return f.Partition == h.Partition }) {
				want = fmt.Appendf(nil, "%s %d FAULT ", topic, h.Partition)
			}
			if !bytes.Contains(out, want) {
				t.Errorf("%s: want %q in\n%s", name, want, out)
			}
		}
	}
	agree("an honest feed", r.topic(), true)
	for _, name := range slices.Sorted(maps.Keys(tamperings)) {
		topic, _ := r.scene(honest).tamper(tamperings[name])
		agree(name, topic, false)
	}
	for p := range partitions {
		broker.Trim(t, r.topic(), p, r.rand.Int64N(int64(len(honest[p]))))
	}
	agree("a trimmed feed", r.topic(), true)
}
