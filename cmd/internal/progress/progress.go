// Package progress shows how far a long job has come, with its rate and the time
// left: as a bar on a terminal, and as a log line now and then elsewhere.
package progress

import (
	"context"
	"io"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/auditfeed/auditfeed/internal/retry"
)

const (
	tick     = 200 * time.Millisecond
	logEvery = 5 * time.Second
	// worthShowing is how much must be left for a job to be shown at all.
	worthShowing = 2000
)

// Meter counts a job's work. Add and Expect are safe for concurrent use. The
// zero Meter shows nothing, and is not stopped.
type Meter struct {
	done, total atomic.Int64
	stop        func()

	what string
	out  io.Writer // nil if it is not a terminal
	log  *slog.Logger

	// The run of work that is being shown, if began is not zero.
	began, logged time.Time
	base          int64
	bar           *progressbar.ProgressBar
}

// IsTerminal reports whether a person is likely to be watching w.
func IsTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
}

// Start shows a job, such as "backfill", whenever much of it is left.
func Start(what string, stderr io.Writer, log *slog.Logger) *Meter {
	m := &Meter{what: what, log: log}
	if IsTerminal(stderr) {
		m.out = stderr
	}
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	m.stop = func() { cancel(); wg.Wait() }
	wg.Go(func() {
		for retry.Sleep(ctx, tick) == nil {
			m.show()
		}
		m.finish()
	})
	return m
}

// Expect adds n, which may be negative, to the work that there is.
func (m *Meter) Expect(n int64) { m.total.Add(n) }

// Add counts n as done.
func (m *Meter) Add(n int64) { m.done.Add(n) }

// Stop clears the bar.
func (m *Meter) Stop() { m.stop() }

func (m *Meter) show() {
	done, total, now := m.done.Load(), m.total.Load(), time.Now()
	switch {
	case done >= total:
		m.finish()
		m.base = done
		return
	case m.began.IsZero() && total-done < worthShowing:
		return
	case m.began.IsZero():
		m.began, m.logged = now.Add(-tick), now
		m.log.Info(m.what+" begins", "events", total-m.base)
		if m.out != nil {
			m.bar = progressbar.NewOptions64(total-m.base, progressbar.OptionSetWriter(m.out), progressbar.OptionSetDescription(m.what),
				progressbar.OptionShowCount(), progressbar.OptionShowIts(), progressbar.OptionSetItsString("events"),
				progressbar.OptionSetWidth(20), progressbar.OptionClearOnFinish())
		}
	}
	done, total = done-m.base, total-m.base
	if m.bar != nil {
		m.bar.ChangeMax64(total)
		_ = m.bar.Set64(done) // a terminal that fails is no reason to stop the job
	} else if rate := float64(done) / now.Sub(m.began).Seconds(); now.Sub(m.logged) >= logEvery && rate > 0 {
		m.logged = now
		m.log.Info(m.what, "done", done, "of", total, "per_second", int(rate), "time_left", time.Duration(float64(total-done)/rate)*time.Second)
	}
}

func (m *Meter) finish() {
	if m.bar != nil {
		_ = m.bar.Clear()
	}
	if !m.began.IsZero() {
		m.log.Info(m.what+" ends", "events", m.done.Load()-m.base, "took", time.Since(m.began).Round(100*time.Millisecond))
	}
	m.began = time.Time{}
	m.bar = nil
}
