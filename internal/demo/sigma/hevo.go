package sigma

import "context"

type pipeline struct {
	id      int64
	source  string
	objects []string
}

var pipelines = []pipeline{
	{101, "Salesforce", []string{"account", "opportunity"}},
	{102, "NetSuite", []string{"vendor_bill"}},
	{103, "PostgreSQL", []string{"orders", "customers"}},
}

// hevoJob is the one Hevo job that is under way.
type hevoJob struct {
	created  bool // whether Hevo's tables exist
	id       string
	status   string // empty between jobs
	pipeline pipeline
	started  int64
}

// StepJob moves a Hevo job on by one state: Scheduled, In Progress, and then
// Completed or a failure. It updates job_details and object_details in place,
// with times in epoch milliseconds, and returns the job's id and new status.
func (s *Simulator) StepJob(ctx context.Context) (jobID, status string, err error) {
	var statements []statement
	j := &s.job
	if !j.created {
		j.created = true
		statements = []statement{
			s.ddl(`CREATE TABLE IF NOT EXISTS %s (job_id TEXT, pipeline_id BIGINT, source TEXT, destination TEXT,
				start_timestamp BIGINT, end_timestamp BIGINT, status TEXT, mode TEXT, duration BIGINT, custom_stage BOOLEAN)`, "job_details"),
			s.ddl(`CREATE TABLE IF NOT EXISTS %s (job_id TEXT, object TEXT, event_name TEXT, stage TEXT,
				start_timestamp BIGINT, end_timestamp BIGINT, status TEXT, mode TEXT,
				input_rows BIGINT, output_rows BIGINT, error_rows BIGINT, billable_rows BIGINT, duration BIGINT)`, "object_details"),
		}
	}
	switch j.status {
	case "Scheduled":
		statements = append(statements, s.startJob(j)...)
	case "In Progress":
		statements = append(statements, s.endJob(j)...)
	default:
		*j = hevoJob{created: true, id: s.uuid().String(), status: "Scheduled", pipeline: pick(s.rand, pipelines), started: s.now().UnixMilli()}
		statements = append(statements, s.insert("job_details",
			[]string{"job_id", "pipeline_id", "source", "destination", "start_timestamp", "status", "mode", "custom_stage"},
			j.id, j.pipeline.id, j.pipeline.source, "Warehouse", j.started, j.status, "Incremental", s.oneIn(4)))
	}
	return j.id, j.status, s.commit(ctx, statements)
}

func (s *Simulator) startJob(j *hevoJob) []statement {
	j.status = "In Progress"
	statements := []statement{{"UPDATE " + s.qualified("job_details") + " SET status = $1 WHERE job_id = $2", []any{j.status, j.id}}}
	for _, object := range j.pipeline.objects {
		statements = append(statements, s.insert("object_details",
			[]string{"job_id", "object", "event_name", "stage", "start_timestamp", "status", "mode"},
			j.id, object, object, "Load", j.started, j.status, "Incremental"))
	}
	return statements
}

func (s *Simulator) endJob(j *hevoJob) []statement {
	j.status = pick(s.rand, []string{"Completed", "Completed", "Completed", "Completed", "COMPLETED_WITH_FAILURES", "FAILED"})
	ended := max(s.now().UnixMilli(), j.started+1)
	const set = " SET status = $1, end_timestamp = $2, duration = $3"
	statements := []statement{{"UPDATE " + s.qualified("job_details") + set + " WHERE job_id = $4", []any{j.status, ended, ended - j.started, j.id}}}
	for _, object := range j.pipeline.objects {
		read, failed := 200+s.rand.Int64N(50_000), int64(0)
		switch j.status {
		case "FAILED":
			failed = read
		case "COMPLETED_WITH_FAILURES":
			failed = 1 + s.rand.Int64N(100)
		}
		statements = append(statements, statement{
			"UPDATE " + s.qualified("object_details") + set + ", input_rows = $4, output_rows = $5, error_rows = $6, billable_rows = $7 WHERE job_id = $8 AND object = $9",
			[]any{j.status, ended, ended - j.started, read, read - failed, failed, read - failed, j.id, object},
		})
	}
	return statements
}
