package sink_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/hamba/avro/v2/ocf"

	"github.com/auditfeed/auditfeed/consumer/sink"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/testenv/samples"
)

func stdoutPlace(*testing.T) place {
	var out strings.Builder
	return place{url: "-", options: sink.Options{Stdout: &out}, read: func() []string { return lines(out.String()) }}
}

func filePlace(t *testing.T) place {
	path := filepath.Join(t.TempDir(), "100% #1.jsonl")
	return place{url: "file:" + path, read: func() []string { return lines(read(path)) }}
}

// tornAndContinued writes edits 1 and 2, cuts the second short, and writes 2 and 3.
func tornAndContinued(t *testing.T, name string) string {
	path, events := filepath.Join(t.TempDir(), name), samples.Edits(3)
	s := open(t, "file:"+path)
	write(t, s, events[0])
	write(t, s, events[1])
	must(0, s.Close())
	must(0, os.Truncate(path, int64(len(read(path))-20)))
	write(t, open(t, "file:"+path), events[1:]...)
	return read(path)
}

func TestATornLineIsMendedAndTheHeaderWrittenOnce(t *testing.T) {
	for name, format := range map[string]string{"events.jsonl": "json", "events.csv": "csv"} {
		var want strings.Builder
		write(t, place{options: sink.Options{Stdout: &want, Format: format}}.open(t), samples.Edits(3)...)
		if got := tornAndContinued(t, name); got != want.String() {
			t.Errorf("%s:\n%s", name, got)
		}
	}
}

func TestATornAvroFileIsValidOnceAddedTo(t *testing.T) {
	dec := must(ocf.NewDecoder(strings.NewReader(tornAndContinued(t, "events.avro"))))
	var n int64
	for dec.HasNext() {
		var e schemas.Event
		must(0, dec.Decode(&e))
		n++
		if e.Seq != n {
			t.Errorf("event %d has seq %d", n, e.Seq)
		}
	}
	if n != 3 || dec.Error() != nil {
		t.Errorf("%d events, %v", n, dec.Error())
	}
}

func TestARotatedFileIsFollowed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "events.csv")
	s := open(t, "file:"+path)
	write(t, s, samples.Edit(1, "x"))
	want := read(path)
	for _, rotate := range []func() error{func() error { return os.Rename(path, path+".1") }, func() error { return os.Truncate(path, 0) }} {
		must(0, rotate())
		write(t, s, samples.Edit(1, "x"))
		if read(path) != want {
			t.Errorf("after rotation: %q", read(path))
		}
	}
}

func TestSomeoneElsesFileIsLeftAlone(t *testing.T) {
	path := tempFile(t, "notes\nwithout a last line break")
	for _, scheme := range []string{"file:", "sqlite:"} {
		if _, err := sink.Open(t.Context(), scheme+path, sink.Options{}); !sink.Fatal(err) || read(path) != "notes\nwithout a last line break" {
			t.Errorf("%s %v, and the file holds %q", scheme, err, read(path))
		}
	}
}

func TestASecondWriterOfAFileIsRefused(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("only Unix has the lock")
	}
	p := filePlace(t)
	p.open(t)
	if _, err := sink.Open(t.Context(), p.url, sink.Options{}); !sink.Fatal(err) {
		t.Error(err)
	}
}

func TestAnEmptyStreamStillHasItsHeader(t *testing.T) {
	var out bytes.Buffer
	must(0, place{options: sink.Options{Stdout: &out, Format: "avro"}}.open(t).Close())
	if dec, err := ocf.NewDecoder(&out); err != nil || dec.HasNext() {
		t.Error(err)
	}
}

func TestAClosedPipeIsFatalAndRecognisable(t *testing.T) {
	r, w := io.Pipe()
	must(0, r.Close())
	if _, err := (place{options: sink.Options{Stdout: w}}).open(t).Write(t.Context(), samples.Edits(1)); !sink.Fatal(err) || !errors.Is(err, io.ErrClosedPipe) {
		t.Error(err)
	}
}
