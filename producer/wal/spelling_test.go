package wal

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

func TestTimeZonesAndClockChangesMoveNoEvent(t *testing.T) {
	if os.Getenv("TZ") != "Africa/Nairobi" {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "TZ=Africa/Nairobi")
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("in Nairobi: %v\n%s", err, output)
		}
		return
	}
	onEach(t, func(r *rig) {
		if r.postgres {
			r.exec(`DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET timezone = ''America/Los_Angeles''', current_database()); END $$`)
		}
		r.exec(`CREATE TABLE "` + walB + `" (ds_id TEXT, edit_num BIGINT, "timestamp" TIMESTAMPTZ, edit TEXT, metadata TEXT)`)
		// Los Angeles skips 02:30 on the first date, and has 01:30 twice on the second.
		for i, at := range [][2]string{
			{"2026-03-08 02:30:00", "2026-03-07 18:30:00-08:00"},
			{"2026-11-01 08:30:00", "2026-11-01 01:30:00-07:00"},
			{"2026-11-01 09:30:00", "2026-11-01 01:30:00-08:00"},
		} {
			r.insert(walA, dsA, i, at[0], "{}", nil)
			r.insert(walB, dsB, i, at[1], "{}", nil)
		}
		r.catchUp()
		r.want("A:0-2 B:0-2")
		want := []string{"2026-03-08T02:30:00Z", "2026-11-01T08:30:00Z", "2026-11-01T09:30:00Z"}
		for _, e := range r.feed.Events() {
			if got := e.OccurredAt.UTC().Format(time.RFC3339); got != want[e.Edit.EditNum] {
				r.Errorf("%s occurred at %s, want %s", e.EventID, got, want[e.Edit.EditNum])
			}
		}
	})
}

func TestNamesAndIDsAreFoundHoweverTheyAreSpelt(t *testing.T) {
	onEach(t, func(r *rig) {
		plain, odd := "", ""
		if r.postgres {
			plain, odd = "Sigma.", `"we""ird\'s".`
			r.exec(`CREATE SCHEMA Sigma; CREATE SCHEMA "we""ird\'s"`)
			r.opts.Schemas = []string{"SIGMA", "we*"}
		}
		for i, table := range []string{plain + `"` + walA + `"`, odd + `"` + strings.Replace(oldWAL, "SIGDS_WAL", "Sigds_Wal", 1) + `"`} {
			r.exec(`CREATE TABLE ` + table + ` ("DS_ID" TEXT, "Edit_Num" BIGINT, "TIMESTAMP" TIMESTAMP, "EDIT" TEXT, metadata TEXT)`)
			for _, id := range []string{[]string{dsA, strings.ToUpper(strings.ReplaceAll(dsA, "-", ""))}[i], `o'q"\`} {
				r.exec(fmt.Sprintf(`INSERT INTO %s VALUES ($1, %d, NULL, '{}', NULL)`, table, i+1), id)
			}
		}
		r.catchUp()
		r.want("A:1-2 O:1-2")
	})
}
