//go:build !unix

package sink

import "os"

// lock does nothing: only Unix has the guard against a second writer.
func lock(*os.File) error { return nil }
