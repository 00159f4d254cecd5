package databricks

import (
	"net/http"
	"time"
)

// compute is the warehouse's life: any statement starts it, and it stops when
// it has had none for AutoStop.
type compute struct {
	started, lastUse time.Time
	ran              time.Duration // before started
	starts           int
	refusedStarts    int
}

// Usage is what the warehouse has cost.
type Usage struct {
	Running bool
	Starts  int
	Uptime  time.Duration
}

// Usage returns the cost so far.
func (w *Workspace) Usage() Usage {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.usage()
}

func (w *Workspace) usage() Usage {
	c, now := &w.compute, w.config.Now()
	if c.starts == 0 {
		return Usage{Running: w.config.AutoStop == 0}
	}
	if stop := c.lastUse.Add(w.config.AutoStop); w.config.AutoStop > 0 && !now.Before(stop) {
		return Usage{false, c.starts, c.ran + stop.Sub(c.started)}
	}
	return Usage{true, c.starts, c.ran + now.Sub(c.started)}
}

// Use is a statement by somebody else, such as Sigma.
func (w *Workspace) Use() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.use()
}

func (w *Workspace) use() {
	c, now := &w.compute, w.config.Now()
	if u := w.usage(); !u.Running || c.starts == 0 {
		*c = compute{started: now, ran: u.Uptime, starts: c.starts + 1}
		clear(w.sessions)
	}
	c.lastUse = now
}

// admit reports whether the warehouse can take a request now, and starts it.
func (w *Workspace) admit() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.usage().Running && w.compute.refusedStarts < w.config.StartTries {
		w.compute.refusedStarts++
		return false
	}
	w.use()
	return true
}

func (w *Workspace) serveState(out http.ResponseWriter, _ *http.Request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	state := "STOPPED"
	if w.usage().Running {
		state = "RUNNING"
	} else if w.compute.refusedStarts > 0 {
		state = "STARTING"
	}
	reply(out, http.StatusOK, map[string]any{"id": WarehouseID, "state": state, "auto_stop_mins": int(w.config.AutoStop.Minutes())})
}
