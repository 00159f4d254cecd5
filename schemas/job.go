package schemas

import "time"

// The levels of a job event.
const (
	LevelJob    = "job"
	LevelObject = "object"
)

// The outcomes that every system's statuses are mapped to.
const (
	OutcomeScheduled = "scheduled"
	OutcomeRunning   = "running"
	OutcomeSucceeded = "succeeded"
	OutcomePartial   = "partial"
	OutcomeFailed    = "failed"
	OutcomeCancelled = "cancelled"
	OutcomeSkipped   = "skipped"
	OutcomeUnknown   = "unknown"
)

// Job is one state of a pipeline job, or of one object in it.
type Job struct {
	JobSystem           string     `avro:"job_system" json:"job_system"`
	JobLevel            string     `avro:"job_level" json:"job_level"`
	JobID               string     `avro:"job_id" json:"job_id"`
	PipelineID          *string    `avro:"pipeline_id" json:"pipeline_id"`
	ObjectName          *string    `avro:"object_name" json:"object_name"`
	Status              *string    `avro:"status" json:"status"`
	Outcome             string     `avro:"outcome" json:"outcome"`
	StartedAt           *time.Time `avro:"started_at" json:"started_at"`
	EndedAt             *time.Time `avro:"ended_at" json:"ended_at"`
	DurationMS          *int64     `avro:"duration_ms" json:"duration_ms"`
	InputRows           *int64     `avro:"input_rows" json:"input_rows"`
	OutputRows          *int64     `avro:"output_rows" json:"output_rows"`
	ErrorRows           *int64     `avro:"error_rows" json:"error_rows"`
	BillableRows        *int64     `avro:"billable_rows" json:"billable_rows"`
	ErrorMessage        *string    `avro:"error_message" json:"error_message"`
	PipelineSource      *string    `avro:"pipeline_source" json:"pipeline_source"`
	PipelineDestination *string    `avro:"pipeline_destination" json:"pipeline_destination"`
	LoadMode            *string    `avro:"load_mode" json:"load_mode"`
	CustomStage         *bool      `avro:"custom_stage" json:"custom_stage"`
	EventName           *string    `avro:"event_name" json:"event_name"`
	Stage               *string    `avro:"stage" json:"stage"`
	Attempt             *int64     `avro:"attempt" json:"attempt"`
}
