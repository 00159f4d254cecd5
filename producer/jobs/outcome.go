package jobs

import (
	"strings"

	"github.com/auditfeed/auditfeed/schemas"
)

var separators = strings.NewReplacer(" ", "_", "-", "_")

// outcome maps a status of Hevo, Snowflake or Databricks. No word of theirs
// means two things, so one list serves all three.
func outcome(j *schemas.Job) string {
	if j.Status == nil {
		if j.StartedAt != nil && j.EndedAt == nil { // Databricks gives a state only at the end
			return schemas.OutcomeRunning
		}
		return schemas.OutcomeUnknown
	}
	switch separators.Replace(strings.ToUpper(strings.TrimSpace(*j.Status))) {
	case "SCHEDULED", "QUEUED", "PENDING":
		return schemas.OutcomeScheduled
	case "IN_PROGRESS", "EXECUTING", "RUNNING", "CANCELLING":
		return schemas.OutcomeRunning
	case "COMPLETED", "SUCCEEDED", "SUCCESS":
		return schemas.OutcomeSucceeded
	case "COMPLETED_WITH_FAILURES", "DEFERRED_WITH_FAILURES", "SUCCESS_WITH_FAILURES":
		return schemas.OutcomePartial
	case "FAILED", "FAILED_AND_AUTO_SUSPENDED", "ERROR", "TIMED_OUT", "TIMEDOUT":
		return schemas.OutcomeFailed
	case "CANCELLED", "CANCELED":
		return schemas.OutcomeCancelled
	case "SKIPPED", "DEFERRED", "BLOCKED":
		return schemas.OutcomeSkipped
	}
	return schemas.OutcomeUnknown
}

const (
	ranksPerLevel = 3
	lastRank      = 2*ranksPerLevel - 1 // that of an object that has ended
)

// rank orders the states of one job that a read finds together: the job's before
// its objects', and of each, scheduled before running before ended.
func rank(j *schemas.Job) (r int) {
	if j.JobLevel != schemas.LevelJob {
		r = ranksPerLevel
	}
	switch j.Outcome {
	case schemas.OutcomeScheduled:
		return r
	case schemas.OutcomeRunning:
		return r + 1
	}
	return r + 2
}
