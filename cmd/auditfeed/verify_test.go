package main_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditfeed/auditfeed/consumer/verify"
	"github.com/auditfeed/auditfeed/testenv/broker"
	"github.com/auditfeed/auditfeed/testenv/cli"
)

func verifyJSON(s *site, wantCode int, flags ...string) (r verify.Result) {
	s.Helper()
	if err := json.Unmarshal([]byte(cli.Run(s, wantCode, s.args("verify", append(flags, "--json")...)...).Stdout), &r); err != nil {
		s.Fatal(err)
	}
	return r
}

func verifyFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestVerifyChecksAMaskedFeedAndItsWarehouse(t *testing.T) {
	key := signKey(t)
	s := newSite(t, "sign_key: "+key+"\npublic_keys: ["+key+".pub]\nmask: {values: hash, key_file: "+cli.File(t, "mask.key", "0123456789abcdef")+"}")
	s.wh.Write(60)
	cli.Run(t, 0, s.args("run", "--once")...)
	receipt, report := filepath.Join(t.TempDir(), "receipt"), filepath.Join(t.TempDir(), "report.md")
	r := cli.Run(t, 0, s.args("verify", "--source", s.wh.URL, "--receipt-out", receipt)...)
	kept := verifyFile(t, receipt)
	contains(t, r.Stdout, "WAL: 60 rows against 60 edits", "signatures checked", kept, "OK: no violations")
	if strings.Contains(r.Stdout, "note") {
		t.Error(r.Stdout)
	}

	first := s.wh.Edits()[0]
	if _, err := s.wh.DB.Exec(fmt.Sprintf(`UPDATE %q SET edit = '{}' WHERE edit_num = %d`, first.WAL, first.EditNum)); err != nil {
		t.Fatal(err)
	}
	if verifyJSON(s, 0, "--receipt", receipt).Compared {
		t.Error("a source that is only in the file was read")
	}
	found := verifyJSON(s, 1, "--against-source", "--ds-id", strings.ToUpper(first.DSID), "--from", "2000-01-01", "--report", report).Violations
	if len(found) != 1 || found[0].Kind != verify.RowsChanged || found[0].DSID != first.DSID {
		t.Errorf("got %v", found)
	}
	contains(t, verifyFile(t, report), "FAILED: 1 violation", first.DSID, "Key fingerprint")

	topic := s.feed + ".ddl"
	at := len(broker.Records(t, topic)[1])
	broker.Produce(t, []*kgo.Record{{Topic: topic, Partition: 1, Value: []byte("forged")}})
	r = cli.Run(t, 1, s.args("verify", "--receipt", report, "--receipt-out", receipt)...)
	contains(t, r.Stdout, fmt.Sprintf("VIOLATION inserted: %s partition 1 offset %d:", topic, at))
	if verifyFile(t, receipt) != kept {
		t.Error("a check that failed replaced the receipt")
	}
	broker.Delete(t, s.feed+".edits")
	contains(t, cli.Run(t, 1, s.args("verify")...).Stdout, "does not exist, and the checkpoint has")

	for flags, want := range map[string]string{
		"--receipt " + key:                     "auditfeed.receipt",
		"--from yesterday":                     "not a time",
		"--from 2026-02-01 --until 2026-01-01": "period",
		"--archive " + receipt + ".d":          "--archive",
		"--feed " + broker.Feed():              "--feed",
	} {
		contains(t, cli.Run(t, 2, s.args("verify", strings.Fields(flags)...)...).Stderr, want)
	}
}

func TestVerifyAndReplayReadWhatForwardArchived(t *testing.T) {
	s, dir := newSite(t, ""), t.TempDir()
	forward := s.args("forward", "--format", "archive", "--to", "file:"+dir, "--once")
	for range 2 {
		s.wh.Write(40)
		cli.Run(t, 0, s.args("run", "--once")...)
		cli.Run(t, 0, forward...)
	}
	cli.Run(t, 0, append(forward, "--group", s.feed+".again")...)
	if files, _ := filepath.Glob(filepath.Join(dir, s.feed+".edits", "*", "*.afa")); len(files) != 3 {
		t.Errorf("three partitions have the files %q", files)
	}
	for p := range 3 {
		broker.Trim(t, s.feed+".edits", p, -1)
	}
	s.wh.Write(20)
	cli.Run(t, 0, s.args("run", "--once")...)

	r := verifyJSON(s, 0, "--archive", dir, "--against-source")
	if r.Topics[0].Events != 100 || slices.ContainsFunc(r.Notes, func(f verify.Finding) bool { return f.Kind != verify.Unsigned }) {
		t.Error(r.Text())
	}
	contains(t, cli.Run(t, 0, "verify", "--feed", s.feed, "--archive", dir).Stdout, s.feed+".edits: 80 events")
	if n := len(cli.Events(t, cli.Run(t, 0, s.args("replay", "--archive", dir, "--kind", "edit")...).Stdout)); n != 100 {
		t.Errorf("replayed %d edits", n)
	}
}
