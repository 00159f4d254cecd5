package export

import (
	"context"
	"database/sql"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/internal/demo/sigma"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/internal/warehouse/sqlite"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv"
)

var _ warehouse.Warehouse = (*Warehouse)(nil)

func save(t testing.TB, contents string) (path string) {
	path = filepath.Join(t.TempDir(), "wal.csv")
	must(0, os.WriteFile(path, []byte(contents), 0o600))
	return path
}

func open(t testing.TB, rawURL string) *Warehouse {
	w := must(Open(rawURL, warehouse.Options{}, Options{}))
	t.Cleanup(func() { must(0, w.Close()) })
	return w
}

// entries gives every entry of a warehouse's WAL to each.
func entries(ctx context.Context, w warehouse.Warehouse, each func(*source.Entry) error) error {
	stamps, err := w.Probe(ctx, source.Scope{Match: source.IsWAL})
	if err != nil {
		return err
	}
	var spans []source.Span
	for _, stamp := range stamps {
		for _, tally := range must(w.Tally(ctx, []source.Table{stamp.Table})) {
			if tally.DSID != "" {
				spans = append(spans, source.Span{Part: tally.Part, First: tally.Min, Last: tally.Max})
			}
		}
	}
	return w.Entries(ctx, spans, each)
}

// digests returns each input table's entries in the order that they came.
func digests(t *testing.T, w warehouse.Warehouse) (map[string][]string, error) {
	all := map[string][]string{}
	return all, entries(t.Context(), w, func(e *source.Entry) error {
		all[e.DSID] = append(all[e.DSID], e.Digest())
		return nil
	})
}

func TestAShuffledExportGivesWhatItsWarehouseGives(t *testing.T) {
	random, path := testenv.Rand(t), filepath.Join(t.TempDir(), "sigma.db")
	db := must(sql.Open("sqlite", path))
	defer db.Close()
	sim := sigma.New(db, sigma.Options{Seed: random.Uint64(), Naming: sigma.Both})
	must(0, sim.Steps(t.Context(), 300))
	live := must(sqlite.Open("sqlite:"+path, warehouse.Options{}))
	defer live.Close()

	edits := sim.Edits()
	var file strings.Builder
	out := csv.NewWriter(&file)
	must(0, out.Write(columnNames[:]))
	for _, i := range random.Perm(len(edits)) {
		e := edits[i]
		must(0, out.Write([]string{e.DSID, fmt.Sprint(e.EditNum, ".0"), e.At.Format("Jan 2, 2006 3:04:05.000 PM"), e.RawEdit, e.RawMetadata}))
	}
	out.Flush()
	got, want := must(digests(t, open(t, "file:"+save(t, file.String())))), must(digests(t, live))
	if len(want) == 0 || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
}

func TestRowsWithoutAnIDOrANumberAreKeptAsStrays(t *testing.T) {
	w := open(t, "file:"+save(t, head+goodLine+",2,,no id,\n"+id+",2.5,whenever,no number,\nTotal\n"))
	var got []string
	for _, s := range must(w.Strays(t.Context(), table, 10)) {
		got = append(got, strings.Join([]string{s.DSID.Text, s.EditNum.Text, s.Timestamp.Text, s.Edit.Text}, "|"))
	}
	slices.Sort(got)
	if want := []string{id + "|2.5|whenever|no number", "Total|||", "|2||no id"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAFileCutInsideARowIsRefused(t *testing.T) {
	lines := func(text string) string { return strings.Join(strings.SplitAfter(text, "\n")[:12], "") }
	for name, file := range map[string]string{
		"a number last": lines(sample("wal.csv")),
		"JSON last":     head + goodLine + id + `,2,,{},"{""a"":""é""}"` + "\n",
		"a time last":   "edit,metadata,ds_id,edit_num,timestamp\n,,a,1,2026-03-17 14:05:00 -0700\n,,a,2,2026-03-17 14:05:00 -0700\n",
		"an id last":    "edit,metadata,timestamp,edit_num,ds_id\n{},{},,1," + id + "\n{},{},,2," + id + "\n",
		"JSON Lines":    lines(jsonLines(true, "\n")),
		"gzip":          gzipped(head + goodLine),
	} {
		first := max(strings.LastIndex(file[:len(file)-1], "\n")+4, len(file)-60)
		for size := first; size < len(file)-1; size++ {
			if _, err := digests(t, open(t, "file:"+save(t, file[:size]))); !refusal.Is(err) || !strings.Contains(err.Error(), "cut off") {
				t.Errorf("%s, less %d bytes: %v", name, len(file)-size, err)
			}
		}
	}
}

func TestAChangedFileIsReadAgainWhileAReadOfTheOldOneGoesOn(t *testing.T) {
	row := func(n int) string { return fmt.Sprintf("%s,%d,,{},{}\n", id, n) }
	path := save(t, head+row(1)+row(2))
	w := open(t, "file:"+path)
	token := func() string { return must(w.Probe(t.Context(), source.Scope{}))[0].Token }
	before := token()
	if token() != before {
		t.Error("the token of an unchanged file moved")
	}
	var old []int64
	must(0, entries(t.Context(), w, func(e *source.Entry) error {
		old = append(old, e.EditNum)
		if len(old) == 1 {
			must(0, os.WriteFile(path, []byte(head+row(3)+row(4)+row(5)), 0o600))
			if token() == before {
				t.Error("the token of a changed file stayed")
			}
		}
		return nil
	}))
	if now := must(digests(t, w)); !slices.Equal(old, []int64{1, 2}) || len(now[id]) != 3 {
		t.Errorf("the old read gave %v, and the new one %v", old, now)
	}
}

func TestAFileThatIsStillBeingWrittenIsRefusedOnlyOnceItRests(t *testing.T) {
	path, now := save(t, head+goodLine), time.Now()
	w := must(Open("file:"+path, warehouse.Options{Now: func() time.Time { return now }}, Options{}))
	defer w.Close()
	must(digests(t, w))
	must(0, os.WriteFile(path, []byte(head+`a,1,,"{`), 0o600))
	now = must(os.Stat(path)).ModTime()
	if _, err := digests(t, w); err == nil || refusal.Is(err) {
		t.Errorf("got %v, want an error to retry", err)
	}
	now = now.Add(time.Minute)
	_, err := digests(t, w)
	wantRefusal(t, err, "cut off")
}

func TestTheTemporaryCopyIsPrivateAndIsRemoved(t *testing.T) {
	good, bad, temp := save(t, head+goodLine), save(t, head+`"`), t.TempDir()
	t.Setenv("TMPDIR", temp)
	t.Setenv("TMP", temp)
	w := open(t, "file:"+good)
	must(digests(t, w))
	files := 0
	must(0, filepath.WalkDir(temp, func(path string, d fs.DirEntry, err error) error {
		files++
		if path != temp && must(d.Info()).Mode().Perm()&0o077 != 0 && runtime.GOOS != "windows" {
			t.Errorf("others can read %s", path)
		}
		return err
	}))
	_, err := digests(t, open(t, "file:"+bad))
	wantRefusal(t, err, bad, "line 2")
	must(0, w.Close())
	if left := must(os.ReadDir(temp)); files != 3 || len(left) != 0 {
		t.Errorf("%d files while open, and %v after", files, left)
	}
}

func TestPathsAndURLs(t *testing.T) {
	path := filepath.Join(t.TempDir(), "Q1 100%25 #2.csv")
	must(0, os.WriteFile(path, []byte(head+goodLine), 0o600))
	t.Chdir(filepath.Dir(path))
	for _, rawURL := range []string{"file:" + path, "file:" + filepath.Base(path), "file://" + path, (&url.URL{Scheme: "file", Host: "localhost", Path: path}).String()} {
		if got, err := digests(t, open(t, rawURL)); len(got[id]) != 1 {
			t.Errorf("%s: %v", rawURL, err)
		}
	}
	for rawURL, want := range map[string]string{"file:missing.csv": "check the path", "file:.": "folder"} {
		_, err := digests(t, open(t, rawURL))
		wantRefusal(t, err, want)
	}
}

func TestBadOptionsAreRefusedByTheirFlags(t *testing.T) {
	for flag, opts := range map[string]Options{
		"--date-order": {DateOrder: "dym"}, "--time-zone": {TimeZone: "Mars/Base"}, "--encoding": {Encoding: "ebcdic"},
		"--decimal": {Decimal: ";"}, `--column "when=At"`: {Columns: []string{"when=At"}}, `--column "edit="`: {Columns: []string{"edit="}},
	} {
		_, err := Open("file:wal.csv", warehouse.Options{}, opts)
		wantRefusal(t, err, flag)
	}
}

// BenchmarkLoad copies 100,000 unsorted rows to the temporary database.
func BenchmarkLoad(b *testing.B) {
	var file strings.Builder
	for i := range 100_000 {
		row := map[string]any{"ds_id": fmt.Sprintf("%032x", i%200), "edit_num": i * 7919 % 100_003, "timestamp": "2026-03-17 07:05:00.000 -0700", "edit": strings.Repeat("e", 250), "metadata": strings.Repeat("m", 200)}
		file.Write(append(must(json.Marshal(row)), '\n'))
	}
	path := save(b, file.String())
	b.SetBytes(int64(file.Len()))
	for b.Loop() {
		w := open(b, "file:"+path)
		must(w.Probe(b.Context(), source.Scope{}))
		must(0, w.Close())
	}
}
