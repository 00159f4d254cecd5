package feed

import "errors"

// openArchive puts the archive in ArchiveDir in front of Records.
func (f *Feed) openArchive() error {
	return errors.ErrUnsupported
}
