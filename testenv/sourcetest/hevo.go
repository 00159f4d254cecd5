package sourcetest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/auditfeed/auditfeed/schemas"
)

// createHevo returns the statements that make Hevo's two tables. spell is
// applied to each name.
func (d Dialect) createHevo(spell func(string) string) []string {
	create := func(table, names string) string {
		var columns []column
		for name := range strings.FieldsSeq(names) {
			kind := d.Text
			if name == "custom_stage" {
				kind = d.Bool
			} else if strings.HasPrefix(name, "#") {
				name, kind = name[1:], d.BigInt
			}
			columns = append(columns, column{spell(name), kind})
		}
		return d.create(spell(table), columns...)
	}
	return []string{
		create("job_details", "job_id #pipeline_id source destination #start_timestamp #end_timestamp status mode #duration custom_stage #__hevo__loaded_at"),
		create("object_details", "job_id object event_name stage #start_timestamp #end_timestamp status mode #input_rows #output_rows #error_rows #billable_rows #duration"),
	}
}

// Hevo is a workload for Hevo's tables, with its own record of what it wrote.
// Jobs start at random times, so rows arrive out of order.
type Hevo struct {
	rnd     *rand.Rand
	dialect Dialect
	running []*hevoJob
	jobs    map[string]*hevoJob
	// states has every state written, and whether its row is still there.
	states map[hevoState]bool
}

type hevoJob struct {
	id              string
	pipeline, start int64
	step            int
	inPlace         bool
}

type hevoState struct {
	job, object, status string
	start, end, rows    int64
}

var hevoSteps = []string{"Scheduled", "In Progress", "Completed"}

// NewHevo returns a workload for a schema that does not have the tables yet.
func NewHevo(rnd *rand.Rand, d Dialect) *Hevo {
	return &Hevo{rnd: rnd, dialect: d, jobs: map[string]*hevoJob{}, states: map[hevoState]bool{}}
}

// Create returns the statements that make the tables.
func (h *Hevo) Create() []string { return h.dialect.createHevo(strings.ToLower) }

// Next returns a statement that starts a job, moves one on, or adds an object to
// one, and takes it to have been run.
func (h *Hevo) Next() string {
	if len(h.running) == 0 || len(h.running) < 4 && h.rnd.IntN(3) == 0 {
		j := &hevoJob{
			id: fmt.Sprintf("00000000-0000-4000-8000-%012d", len(h.jobs)), pipeline: 1 + h.rnd.Int64N(3),
			start: 1_790_000_000_000 + h.rnd.Int64N(5)*60_000, inPlace: h.dialect.Update && h.rnd.IntN(2) == 0,
		}
		h.running = append(h.running, j)
		h.jobs[j.id] = j
		return h.write(j)
	}
	j := pick(h.rnd, h.running)
	if h.rnd.IntN(2) == 0 {
		s := hevoState{j.id, fmt.Sprint("object_", len(h.states)), "Completed", j.start, j.start + 500, h.rnd.Int64N(1000)}
		h.states[s] = true
		return h.dialect.insert("object_details", fmt.Sprintf(
			"'%s', '%s', 'event', 'Load', %d, %d, 'Completed', 'Incremental', %[5]d, %[5]d, 0, %[5]d, 500", s.job, s.object, s.start, s.end, s.rows))
	}
	h.states[j.state()] = !j.inPlace
	j.step++
	if j.step == len(hevoSteps)-1 {
		h.running = slices.DeleteFunc(h.running, func(o *hevoJob) bool { return o == j })
	}
	return h.write(j)
}

func (j *hevoJob) state() hevoState {
	s := hevoState{job: j.id, status: hevoSteps[j.step], start: j.start}
	if j.step == len(hevoSteps)-1 {
		s.end = j.start + 90_000
	}
	return s
}

func (h *Hevo) write(j *hevoJob) string {
	d, s := h.dialect, j.state()
	h.states[s] = true
	if j.inPlace && j.step > 0 {
		return fmt.Sprintf("UPDATE %s SET %s = '%s', %s = %d WHERE %s = '%s'",
			d.table("job_details"), d.name("status"), s.status, d.name("end_timestamp"), s.end, d.name("job_id"), j.id)
	}
	return d.insert("job_details", fmt.Sprintf("'%s', %d, 'MySQL', 'Warehouse', %d, %d, '%s', 'Incremental', 0, false, %d",
		j.id, j.pipeline, s.start, s.end, s.status, len(h.states)))
}

// Check returns an error unless one source's events hold every state that is in
// the tables, no state twice, and none that was never written; with each job's
// states in order, and its objects after it, all under its pipeline's key.
func (h *Hevo) Check(events []*schemas.Event) error {
	seen, step := map[hevoState]bool{}, map[string]int{}
	for _, e := range events {
		if e.Job == nil {
			continue
		}
		s := stateOf(e.Job)
		if _, written := h.states[s]; !written || seen[s] {
			return fmt.Errorf("%+v: written %t, already published %t", s, written, seen[s])
		}
		seen[s] = true
		if pipeline := fmt.Sprint(h.jobs[s.job].pipeline); e.EventKey != *e.SourceName+"/"+pipeline || prefixed("", e.Job.PipelineID) != pipeline {
			return fmt.Errorf("%+v of pipeline %s has key %s", s, pipeline, e.EventKey)
		}
		last, begun := step[s.job]
		if s.object != "" && !begun {
			return fmt.Errorf("%+v came before its job", s)
		}
		if s.object == "" {
			step[s.job] = slices.Index(hevoSteps, s.status)
			if step[s.job] < last {
				return fmt.Errorf("%+v came after %s", s, hevoSteps[last])
			}
		}
	}
	for s, present := range h.states {
		if present && !seen[s] {
			return fmt.Errorf("%+v was not published", s)
		}
	}
	return nil
}

func stateOf(j *schemas.Job) hevoState {
	s := hevoState{job: j.JobID, object: prefixed("", j.ObjectName), status: prefixed("", j.Status)}
	if j.StartedAt != nil {
		s.start = j.StartedAt.UnixMilli()
	}
	if j.EndedAt != nil {
		s.end = j.EndedAt.UnixMilli()
	}
	if j.InputRows != nil {
		s.rows = *j.InputRows
	}
	return s
}
