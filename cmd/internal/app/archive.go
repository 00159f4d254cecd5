package app

import (
	"errors"

	"github.com/auditfeed/auditfeed/consumer"
)

// ArchiveHandler returns a handler that keeps each Batch's records in the archive
// in dir. It needs consumer.Options.Raw. What it has handled is durable.
func (a *App) ArchiveHandler(dir string) (handle consumer.Handler, close func() error, err error) {
	return nil, nil, errors.ErrUnsupported
}
