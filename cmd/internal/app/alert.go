package app

import (
	"github.com/auditfeed/auditfeed/producer"
	"github.com/auditfeed/auditfeed/schemas"
)

// newAlertState returns the empty fold of the alerts topic.
func newAlertState() producer.State { return noState{} }

type noState struct{}

func (noState) Fold(*schemas.Event)       {}
func (noState) Snapshot() ([]byte, error) { return nil, nil }
func (noState) Restore([]byte) error      { return nil }
